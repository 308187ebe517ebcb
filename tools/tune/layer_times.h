#pragma once

#include <map>
#include <set>
#include <span>
#include <vector>

#include "runtime/graph/precisions.h"
#include "twinrun/session.h"

namespace twinrun {

/// For each session, the milliseconds of the steps that stand for each of `layers` in its arithmetic, as a mean of the
/// samples. The sessions take turns, and each step counts at its fastest.
std::map<Arithmetic, std::map<int, double>> time_layers(const std::map<Arithmetic, Session>& sessions,
                                                        const std::set<int>& layers,
                                                        std::span<const std::vector<Value>> samples);

/// The median time of the first session over that of the second, in turns.
double speed_ratio(const Session& before, const Session& after, std::span<const std::vector<Value>> samples);

}  // namespace twinrun
