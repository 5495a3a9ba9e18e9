#include "choice.h"

#include <stdio.h>
#include <string.h>

#include "cpu.h"
#include "error.h"

enum { CANNOT_RUN = -1, MADE_FOR_THIS_CPU = 1 << 30 };

typedef struct refusals {
    char text[1024];
} refusals;

static int refuse(refusals *list, const char *target, const char *need, const char *what, size_t what_length) {
    size_t used = strlen(list->text);
    snprintf(list->text + used, sizeof list->text - used, "%s%.32s needs %s %.*s", used ? "; " : "", target, need,
             what_length < 32 ? (int)what_length : 32, what);
    return CANNOT_RUN;
}

/* A plan that was made for this very CPU beats any other, and then one that uses more of its features does. */
static int merit(const plan *candidate, const char *host_target, refusals *list) {
    const char *target = candidate->strings + candidate->header.target;
    const char *architecture = candidate->strings + candidate->header.architecture;
    if (strcmp(architecture, CPU_ARCHITECTURE) != 0)
        return refuse(list, target, "the architecture", architecture, strlen(architecture));
    int count = 0;
    for (const char *feature = candidate->strings + candidate->header.features; *feature; count++) {
        size_t length = strcspn(feature, " ");
        if (!edgert_cpu_has(feature, length)) return refuse(list, target, "the CPU feature", feature, length);
        feature += length + strspn(feature + length, " ");
    }
    return host_target && strcmp(target, host_target) == 0 ? MADE_FOR_THIS_CPU : count;
}

static edgert_status wrong_cpu(const refusals *list, const char *host_target, edgert_error *error) {
    return edgert_fail(error, EDGERT_UNSUPPORTED,
                       "The bundle is for another CPU than this %zu-bit %s process has: %s. %s%s%s", 8 * sizeof(void *),
                       CPU_ARCHITECTURE, list->text,
                       host_target ? "Compile it with `--target " : "Use a machine with NEON or AVX2",
                       host_target ? host_target : "", host_target ? "`." : ".");
}

edgert_status edgert_choose_plan(plan *chosen, bundle *source, edgert_device device, const char *target,
                                 edgert_error *error) {
    const char *host_target = edgert_host_target();
    refusals list = {""};
    int best = CANNOT_RUN;
    for (uint32_t member = 0; member < source->member_count; member++) {
        if (!edgert_is_plan(&source->members[member])) continue;
        plan candidate = {0};
        edgert_status status = edgert_plan_read(&candidate, source, member, error);
        bool wanted = status == EDGERT_OK && candidate.header.device == device &&
                      (!target || strcmp(target, candidate.strings + candidate.header.target) == 0);
        int score = wanted ? merit(&candidate, host_target, &list) : CANNOT_RUN;
        if (score > best) {
            plan beaten = *chosen;
            *chosen = candidate;
            candidate = beaten;
            best = score;
        }
        edgert_plan_free(&candidate);
        TRY(status);
    }
    if (best != CANNOT_RUN) return EDGERT_OK;
    if (list.text[0]) return wrong_cpu(&list, host_target, error);
    if (device == EDGERT_DEVICE_OPENCL)
        return edgert_fail(error, EDGERT_UNSUPPORTED,
                           "The bundle has no OpenCL kernels%s%.32s. Compile it with `--opencl`, or run it on the CPU.",
                           target ? " for " : "", target ? target : "");
    if (target)
        return edgert_fail(error, EDGERT_UNSUPPORTED,
                           "The bundle has no target %s. `edgert inspect` lists those it has.", target);
    return edgert_damaged(error, "it has no plan");
}
