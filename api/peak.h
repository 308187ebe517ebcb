#pragma once

namespace twinrun {

/// The float32 rate of this many of the processor's cores, in GFLOP/s. It is measured now, in about 30 ms.
double measure_peak_gflops(int threads);

}  // namespace twinrun
