/* Reading a bundle's members. No byte is handed out before its checksum has matched. */
#pragma once

#include "format.h"
#include "pages.h"
#include "tar.h"

enum { MANIFEST_MEMBER = 0 };

typedef struct bundle {
    tar archive;
    uint32_t version, member_count;
    index_entry members[MAX_MEMBERS];
    uint64_t offsets[MAX_MEMBERS];
    bool verified[MAX_MEMBERS];
} bundle;

/* Reads the index and finds every member. Call edgert_bundle_close whether or not it succeeds. */
edgert_status edgert_bundle_open(bundle **opened, const char *path, edgert_error *error);

void edgert_bundle_close(bundle *source);

/* Copies a member, so that nothing that happens to the file later can matter. The caller frees `copy` in any case. */
edgert_status edgert_bundle_read(bundle *source, uint32_t member, pages *copy, edgert_error *error);

/* Checks the members that have not been read. */
edgert_status edgert_bundle_verify_rest(bundle *source, edgert_error *error);
