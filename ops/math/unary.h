#pragma once

#include "ops/common/error_rules.h"
#include "ops/common/op.h"

namespace twinrun {

/// An attribute of opsets 1 to 5 that only told a runtime which buffers it might reuse.
inline constexpr std::string_view kLegacyHint = "consumed_inputs";

/// Applies `function` to each element of input 0.
template <class Function>
void map_doubles(ReferenceContext& c, const Function& function) {
  std::vector<double> values = c.doubles(0);
  for (double& x : values) x = function(x);
  c.store(0, values);
}

inline void add_function(OpRegistry& ops, std::string_view name, int since, double (*function)(double),
                         const Accuracy& accuracy = kLibrary, TypeSet types = kFloats) {
  ops.add({.name = name,
           .since = since,
           .attributes = since == 1 ? kLegacyHint : "",
           .types = types,
           .shape = same_shape,
           .reference = [function](ReferenceContext& c) { map_doubles(c, function); },
           .error = [=](ErrorContext& c) { bound_function(c, function, accuracy); }});
}

}  // namespace twinrun
