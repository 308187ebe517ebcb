// Include before any header of Highway. Each target compiles a file once more, so only those that pay are kept.
#pragma once

#ifdef __aarch64__
// Plain NEON serves every processor. The kernels need a width that is known when they are compiled, which SVE lacks.
#ifndef HWY_COMPILE_ONLY_EMU128
#define HWY_COMPILE_ONLY_STATIC
#endif
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#else
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#endif
