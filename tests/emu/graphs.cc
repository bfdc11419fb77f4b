/* Stream capture and graphs, by the rules in the CUDA programming guide. A graph keeps its kernels'
 * arguments as they were captured, and orders its nodes by their edges alone. */
#include <algorithm>

#include "tests/emu/internal.h"

struct CUgraph_st {
    struct node {
        emu::work todo;
        std::vector<int> after;
    };
    std::vector<node> nodes;
};

struct CUgraphExec_st : CUgraph_st {
    emu::handle last; /* launches of one graph never overlap */
};

namespace emu
{

struct capture {
    CUgraph_st graph;
    std::vector<cudaStream_t> streams; /* the first began it */
    bool broken = false, ended = false;
};

namespace
{

thread_local std::shared_ptr<capture> own_capture;

bool is_joined(const capture &capture)
{
    std::vector<bool> reached(capture.graph.nodes.size());
    for (int node : frontier_of(capture.streams[0]).nodes)
        reached[node] = true;
    for (size_t node = reached.size(); node-- > 0;) {
        if (!reached[node])
            return false;
        for (int earlier : capture.graph.nodes[node].after)
            reached[earlier] = true;
    }
    return true;
}

} // namespace

cudaError_t break_capture(capture &capture, cudaError_t error)
{
    capture.broken = true;
    return fail(error);
}

cudaError_t refuse_in_capture()
{
    return own_capture ? break_capture(*own_capture, cudaErrorStreamCaptureUnsupported)
                       : cudaSuccess;
}

cudaError_t capture_work(frontier &stream, work work)
{
    if (stream.capturing->broken)
        return fail(cudaErrorStreamCaptureInvalidated);
    auto &nodes = stream.capturing->graph.nodes;
    nodes.push_back({std::move(work), stream.nodes});
    stream.nodes = {(int)nodes.size() - 1};
    return cudaSuccess;
}

cudaError_t capture_wait(cudaStream_t stream, const frontier &event)
{
    frontier &own = frontier_of(stream);
    if (!event.capturing)
        return break_capture(*own.capturing, cudaErrorStreamCaptureIsolation);
    if (event.capturing->ended || !stream)
        return break_capture(*event.capturing, cudaErrorInvalidValue);
    if (own.capturing && own.capturing != event.capturing)
        return break_capture(*own.capturing, cudaErrorStreamCaptureMerge);
    if (!own.capturing) {
        own.capturing = event.capturing;
        own.capturing->streams.push_back(stream);
    }
    for (int node : event.nodes)
        if (std::find(own.nodes.begin(), own.nodes.end(), node) == own.nodes.end())
            own.nodes.push_back(node);
    return cudaSuccess;
}

} // namespace emu

using namespace emu;

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    std::lock_guard guard(lock);
    if (!stream)
        return fail(cudaErrorStreamCaptureUnsupported);
    if (frontier_of(stream).capturing)
        return fail(cudaErrorIllegalState);
    if (mode != cudaStreamCaptureModeThreadLocal || own_capture)
        return fail(cudaErrorNotSupported);
    own_capture = frontier_of(stream).capturing = std::make_shared<capture>();
    own_capture->streams = {stream};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    std::lock_guard guard(lock);
    std::shared_ptr<capture> it = frontier_of(stream).capturing;
    *pGraph = nullptr;
    if (!it)
        return fail(cudaErrorIllegalState);
    if (it->streams[0] != stream)
        return break_capture(*it, cudaErrorStreamCaptureUnmatched);
    if (it != own_capture)
        return fail(cudaErrorStreamCaptureWrongThread);
    bool joined = is_joined(*it);
    for (cudaStream_t member : it->streams)
        frontier_of(member) = {frontier_of(member).last};
    it->ended = true;
    own_capture = nullptr;
    if (it->broken || !joined)
        return fail(it->broken ? cudaErrorStreamCaptureInvalidated
                               : cudaErrorStreamCaptureUnjoined);
    *pGraph = new CUgraph_st(std::move(it->graph));
    counts.captures++;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags)
{
    if (!graph || flags & ~cudaGraphInstantiateFlagUseNodePriority)
        return fail(cudaErrorInvalidValue);
    *pGraphExec = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    std::lock_guard guard(lock);
    frontier &own = frontier_of(stream);
    if (own.capturing)
        return break_capture(*own.capturing, cudaErrorStreamCaptureUnsupported);
    std::vector<handle> launched;
    std::vector<long> depths;
    long longest = 0;
    for (const CUgraph_st::node &node : graphExec->nodes) {
        std::vector<handle> after = {own.last, graphExec->last};
        long depth = 1;
        for (int earlier : node.after) {
            after.push_back(launched[earlier]);
            depth = max(depth, depths[earlier] + 1);
        }
        depths.push_back(depth);
        longest = max(longest, depth);
        launched.push_back(enqueue(node.todo, after));
    }
    launched.push_back(own.last);
    graphExec->last = own.last = enqueue({}, launched);
    counts.graph_launches++;
    counts.off_path += (long)depths.size() - longest;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    std::lock_guard guard(lock);
    delete graphExec;
    return cudaSuccess;
}
