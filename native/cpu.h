/* What differs between instruction sets: features, the floating-point mode and spinning. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether this process may use a feature, named as in /proc/cpuinfo. An unknown name is an absent feature. */
bool edgert_cpu_has(const char *feature, size_t length);

/* The compiler's name for this CPU, or NULL if it has no vectors that edgert can use. */
const char *edgert_cpu_target(void);

typedef uintptr_t cpu_float_mode;

/* CPU_ARCHITECTURE is the process's own: a 32-bit Pi OS usually has a kernel that calls itself aarch64.
 * CPU_KERNEL_FLOAT_MODE rounds to nearest, traps nothing and flushes denormals, which can be 100 times slower. */
#if defined(__x86_64__)
#include <xmmintrin.h>
#define CPU_ARCHITECTURE "x86_64"
#define CPU_VECTORS "avx2"
#define CPU_KERNEL_FLOAT_MODE 0x9FC0u
static inline void cpu_relax(void) { _mm_pause(); }
static inline cpu_float_mode cpu_get_float_mode(void) { return _mm_getcsr(); }
static inline void cpu_set_float_mode(cpu_float_mode mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
#define CPU_ARCHITECTURE "aarch64"
#define CPU_VECTORS "asimd"
#define CPU_KERNEL_FLOAT_MODE (1u << 24)
static inline void cpu_relax(void) { __asm__ volatile("isb"); /* yield takes no time at all on these cores */ }
static inline cpu_float_mode cpu_get_float_mode(void) {
    cpu_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void cpu_set_float_mode(cpu_float_mode mode) { __asm__ volatile("msr fpcr, %0" ::"r"(mode) : "memory"); }
#elif defined(__arm__)
#define CPU_ARCHITECTURE "armv7l"
#define CPU_VECTORS "neon"
#define CPU_KERNEL_FLOAT_MODE (1u << 24)
static inline void cpu_relax(void) { __asm__ volatile("nop"); /* Pi OS's compiler assembles for ARMv6 */ }
static inline cpu_float_mode cpu_get_float_mode(void) {
    cpu_float_mode mode;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(mode));
    return mode;
}
static inline void cpu_set_float_mode(cpu_float_mode mode) {
    __asm__ volatile("vmsr fpscr, %0" ::"r"(mode) : "memory");
}
#else
#error "edgert runs on x86-64, aarch64 and armv7"
#endif

/* Returns the mode that the thread had. */
static inline cpu_float_mode cpu_flush_denormals(void) {
    cpu_float_mode before = cpu_get_float_mode();
    cpu_set_float_mode(CPU_KERNEL_FLOAT_MODE);
    return before;
}
