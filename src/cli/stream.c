#include "cli/cli.h"

void cli_stream_finish(struct cli_stream *stream)
{
    if (stream->pending_length > 0)
        fputs("\xef\xbf\xbd", stream->out);
    stream->pending_length = 0;
}

static void write_byte(struct cli_stream *stream, char byte)
{
    stream->in_line = byte != '\n';
    stream->pending[stream->pending_length++] = byte;
    int length = moe_utf8_length(stream->pending, stream->pending_length);
    if (length > 0) {
        fwrite(stream->pending, 1, length, stream->out);
        stream->pending_length = 0;
    } else if (length < 0) {
        bool may_start_another = stream->pending_length > 1;
        cli_stream_finish(stream);
        if (may_start_another)
            write_byte(stream, byte);
    }
}

void cli_stream_write(struct cli_stream *stream, struct moe_span bytes)
{
    for (size_t i = 0; i < bytes.length; i++)
        write_byte(stream, bytes.text[i]);
}

void cli_stream_end_line(struct cli_stream *stream)
{
    cli_stream_finish(stream);
    if (stream->in_line)
        fputc('\n', stream->out);
    stream->in_line = false;
}
