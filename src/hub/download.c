#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/files.h"

/* The hub's CDN refuses a request for over 50 GB, so a file comes in ranges. */
enum { RANGE_BYTES = 1 << 30 };

struct download {
    struct moe_http *http;
    const char *url;
    const struct moe_hub_file *file;
    const char *draft;
    int descriptor;
    uint64_t length; /* of the draft, all of which is in the digest */
    EVP_MD_CTX *digest;
    char task[100];
};

static void show_progress(const struct download *work, double fraction)
{
    if (!work->http->settings->quiet)
        moe_progress(work->task, fraction);
}

static bool fail_on_draft(const struct download *work, struct moe_error *error)
{
    return moe_fail(error, "%s: %s", work->draft, strerror(errno));
}

/* A large file has the SHA-256 of its bytes. A small one has git's hash, which is the SHA-1 of
 * "blob SIZE", a NUL, and its bytes. */
static bool begin_digest(struct download *work, struct moe_error *error)
{
    bool large = strlen(work->file->hash) == MOE_SHA256_DIGITS;
    char heading[32];
    int length = snprintf(heading, sizeof heading, "blob %" PRIu64, work->file->size) + 1;
    work->length = 0;
    return (work->digest &&
            EVP_DigestInit_ex(work->digest, large ? EVP_sha256() : EVP_sha1(), NULL) &&
            (large || EVP_DigestUpdate(work->digest, heading, length))) ||
           moe_fail(error, "OpenSSL cannot compute a hash");
}

static void add_to_digest(struct download *work, struct moe_span bytes)
{
    EVP_DigestUpdate(work->digest, bytes.text, bytes.length);
    work->length += bytes.length;
    show_progress(work, (double)work->length / ((double)work->file->size + 1));
}

static bool has_right_hash(struct download *work)
{
    unsigned char sum[EVP_MAX_MD_SIZE];
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned length = 0;
    EVP_DigestFinal_ex(work->digest, sum, &length);
    for (size_t i = 0; i < length; i++)
        snprintf(digits + 2 * i, 3, "%02x", sum[i]);
    return work->length == work->file->size && strcmp(digits, work->file->hash) == 0;
}

static bool read_draft(struct download *work, struct moe_error *error)
{
    char part[1 << 16];
    for (ssize_t length; (length = read(work->descriptor, part, sizeof part)) != 0;) {
        if (length < 0)
            return fail_on_draft(work, error);
        if (moe_interrupted())
            return moe_fail(error, "interrupted");
        add_to_digest(work, (struct moe_span){.text = part, .length = length});
    }
    return true;
}

static bool start_again(struct download *work, struct moe_error *error)
{
    return (ftruncate(work->descriptor, 0) == 0 || fail_on_draft(work, error)) &&
           begin_digest(work, error);
}

static bool append(struct moe_span bytes, void *user, struct moe_error *error)
{
    struct download *work = user;
    if (bytes.length > work->file->size - work->length)
        return moe_fail(error, "the hub sends more than the %" PRIu64 " bytes that it lists",
                        work->file->size);
    while (bytes.length > 0) {
        ssize_t written = write(work->descriptor, bytes.text, bytes.length);
        if (written < 0)
            return fail_on_draft(work, error);
        add_to_digest(work, (struct moe_span){.text = bytes.text, .length = written});
        bytes = moe_span_from(bytes, written);
    }
    return true;
}

static bool check_room(const struct download *work, struct moe_error *error)
{
    struct statvfs disk;
    if (work->length >= work->file->size || fstatvfs(work->descriptor, &disk) != 0 ||
        !disk.f_blocks)
        return true;
    uint64_t needed = work->file->size - work->length,
             room = (uint64_t)disk.f_bavail * disk.f_frsize;
    return needed <= room ||
           moe_fail(error,
                    "it needs %s more, but the cache's disk has %s free; HF_HOME can name "
                    "another",
                    moe_size_text(needed).text, moe_size_text(room).text);
}

/* A connection that breaks is made again at once if it has brought the end nearer. */
static bool get_rest(struct download *work, struct moe_error *error)
{
    struct moe_http *http = work->http;
    uint64_t furthest = work->length;
    for (int failures = 0; work->length < work->file->size;) {
        uint64_t left = work->file->size - work->length;
        struct moe_byte_range range = {.first = work->length,
                                       .count = left < RANGE_BYTES ? left : RANGE_BYTES};
        bool ok = moe_http_get(http, work->url, range, append, work, error);
        if (!ok && !http->is_transient)
            return false;
        if (http->cannot_resume) {
            if (!start_again(work, error))
                return false;
        } else if (work->length > furthest) {
            furthest = work->length;
            failures = 0;
        } else if (work->length < work->file->size &&
                   (ok || !moe_http_back_off(http, ++failures, error))) {
            if (ok)
                moe_error_set(error, false, "the hub sends less than it lists");
            moe_error_append(error, "; another try goes on from byte %" PRIu64, work->length);
            return false;
        }
    }
    return true;
}

/* The draft is the file that is being downloaded, HASH.incomplete. If one that was resumed has the
 * wrong hash, its old part may be at fault, so the download starts again, once. */
static bool complete_draft(struct download *work, struct moe_error *error)
{
    if (!begin_digest(work, error) || !read_draft(work, error))
        return false;
    for (bool resumed = work->length > 0;; resumed = false) {
        if (!check_room(work, error) || !get_rest(work, error))
            return false;
        if (has_right_hash(work))
            return fsync(work->descriptor) == 0 || fail_on_draft(work, error);
        if (!start_again(work, error))
            return false;
        if (!resumed)
            return moe_fail(error, "what arrived does not have the hash that the hub lists, so it "
                                   "was thrown away");
    }
}

static bool make_blob(struct download *work, const char *blob, struct moe_error *error)
{
    if (!moe_make_parents(blob, 0777, error))
        return false;
    work->descriptor = open(work->draft, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (work->descriptor < 0)
        return fail_on_draft(work, error);
    work->digest = EVP_MD_CTX_new();
    show_progress(work, 0);
    bool ok = complete_draft(work, error) &&
              (rename(work->draft, blob) == 0 || fail_on_draft(work, error));
    show_progress(work, 1);
    if (!ok && lseek(work->descriptor, 0, SEEK_END) == 0)
        unlink(work->draft);
    EVP_MD_CTX_free(work->digest);
    close(work->descriptor);
    return ok;
}

static bool has_size(const char *path, uint64_t size)
{
    struct stat status;
    return stat(path, &status) == 0 && (uint64_t)status.st_size == size;
}

bool moe_download(struct moe_http *http, const struct moe_hub_cache *cache, const char *url,
                  const struct moe_hub_file *file, struct moe_error *error)
{
    if (!moe_is_hex(file->hash, MOE_SHA256_DIGITS) && !moe_is_hex(file->hash, MOE_SHA1_DIGITS))
        return moe_fail(error, "the hub lists no hash for it; a gated model needs HF_TOKEN");
    const char *blob = moe_blob_path(cache, file->hash, error);
    if (!blob || has_size(blob, file->size))
        return blob != NULL;
    struct download work = {.http = http,
                            .url = url,
                            .file = file,
                            .draft = moe_arena_format(cache->arena, error, "%s.incomplete", blob)};
    snprintf(work.task, sizeof work.task, "%.56s, %s", basename(file->path),
             moe_size_text(file->size).text);
    int lock = work.draft ? moe_lock_blob(cache, file->hash, error) : -1;
    if (lock < 0)
        return false;
    bool ok = has_size(blob, file->size) || make_blob(&work, blob, error);
    close(lock);
    return ok;
}
