#include "bundle.h"

#include <stdlib.h>
#include <string.h>

#include "checksum.h"
#include "error.h"

/* Small enough to be still in the cache when it is summed. */
enum { CHUNK = 64 << 10 };

static edgert_status read_index(bundle *source, edgert_error *error) {
    const tar_file *file = edgert_tar_find(&source->archive, "index");
    struct {
        index_header header;
        uint8_t rest[sizeof source->members + sizeof(uint64_t)];
    } index = {0};
    if (!file) return edgert_not_a_bundle(error, "this tar file has no index");
    size_t size = file->size < sizeof index ? (size_t)file->size : sizeof index;
    TRY(edgert_tar_read(&source->archive, file->offset, &index, size, error));
    if (memcmp(index.header.magic, FORMAT_MAGIC, sizeof index.header.magic) != 0)
        return edgert_damaged(error, "its index does not start as it should");
    if (index.header.version < 1 || index.header.version > FORMAT_VERSION)
        return edgert_fail(error, EDGERT_UNSUPPORTED,
                           "The bundle has format version %u, and this edgert reads versions 1 to %d. "
                           "Update edgert here, or compile the bundle again with this release.",
                           index.header.version, FORMAT_VERSION);

    uint32_t count = index.header.member_count;
    uint64_t stated;
    if (count == 0 || count > MAX_MEMBERS ||
        file->size != sizeof index.header + count * sizeof(index_entry) + sizeof stated)
        return edgert_damaged(error, "its index has the wrong size");
    memcpy(&stated, index.rest + count * sizeof(index_entry), sizeof stated);
    if (edgert_checksum_finish(edgert_checksum_start(), (const uint8_t *)&index, size - sizeof stated) != stated)
        return edgert_damaged(error, "the checksum of its index does not match");
    memcpy(source->members, index.rest, count * sizeof(index_entry));
    source->version = index.header.version;
    source->member_count = count;
    return EDGERT_OK;
}

static edgert_status locate_members(bundle *source, edgert_error *error) {
    for (uint32_t member = 0; member < source->member_count; member++) {
        const index_entry *entry = &source->members[member];
        if (entry->name[MEMBER_NAME_SIZE - 1] != '\0') return edgert_damaged(error, "a member's name has no end");
        const tar_file *file = edgert_tar_find(&source->archive, entry->name);
        if (!file) return edgert_damaged(error, "%s is missing", entry->name);
        if (file->size != entry->size) return edgert_damaged(error, "%s has the wrong size", entry->name);
        if (entry->size > MAX_MEMBER_SIZE)
            return edgert_fail(error, EDGERT_TOO_LARGE, "%s is larger than the limit of %d MiB. Use a smaller model.",
                               entry->name, MAX_MEMBER_SIZE >> 20);
        for (uint32_t earlier = 0; earlier < member; earlier++)
            if (source->offsets[earlier] == file->offset)
                return edgert_damaged(error, "%s is listed twice", entry->name);
        source->offsets[member] = file->offset;
    }
    if (strcmp(source->members[MANIFEST_MEMBER].name, "manifest.json") != 0)
        return edgert_damaged(error, "its index does not start with manifest.json");
    return EDGERT_OK;
}

edgert_status edgert_bundle_open(bundle **opened, const char *path, edgert_error *error) {
    bundle *source = *opened = calloc(1, sizeof *source);
    if (!source) return edgert_out_of_memory(error, "the index", sizeof *source);
    TRY(edgert_tar_open(&source->archive, path, error));
    TRY(read_index(source, error));
    return locate_members(source, error);
}

void edgert_bundle_close(bundle *source) {
    if (source) edgert_tar_close(&source->archive);
    free(source);
}

/* With `keep`, `buffer` receives the whole member. Without, it needs room for one chunk. */
static edgert_status stream(bundle *source, uint32_t member, uint8_t *buffer, bool keep, edgert_error *error) {
    const index_entry *entry = &source->members[member];
    uint64_t offset = source->offsets[member];
    size_t left = (size_t)entry->size;
    checksum sum = edgert_checksum_start();
    for (; left > CHUNK; left -= CHUNK, offset += CHUNK, buffer += keep ? CHUNK : 0) {
        TRY(edgert_tar_read(&source->archive, offset, buffer, CHUNK, error));
        edgert_checksum_add(&sum, buffer, CHUNK);
    }
    TRY(edgert_tar_read(&source->archive, offset, buffer, left, error));
    if (edgert_checksum_finish(sum, buffer, left) != entry->checksum)
        return edgert_damaged(error, "the checksum of %s does not match", entry->name);
    source->verified[member] = true;
    return EDGERT_OK;
}

edgert_status edgert_bundle_read(bundle *source, uint32_t member, pages *copy, edgert_error *error) {
    TRY(edgert_pages_allocate(copy, (size_t)source->members[member].size, source->members[member].name, error));
    return stream(source, member, copy->bytes, true, error);
}

edgert_status edgert_bundle_verify_rest(bundle *source, edgert_error *error) {
    pages chunk = {0};
    edgert_status status = edgert_pages_allocate(&chunk, CHUNK, "checksums", error);
    for (uint32_t member = 0; status == EDGERT_OK && member < source->member_count; member++)
        if (!source->verified[member]) status = stream(source, member, chunk.bytes, false, error);
    edgert_pages_free(&chunk);
    return status;
}
