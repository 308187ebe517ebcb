// Convolution, for the operators that contain one. Input 0 is the data.
#pragma once

#include <vector>

#include "ops/nn/window.h"

namespace twinrun {

inline constexpr std::string_view kConvAttributes = "auto_pad dilations group kernel_shape pads strides";

/// Checks the data against the filters in input `weights`, and sets the shape of output 0.
void describe_convolution(ShapeContext& c, int weights);
/// The sums, before any bias, for data and filters of the shapes of those inputs.
std::vector<double> convolve(const ShapeContext& c, int weights, const std::vector<double>& x,
                             const std::vector<double>& w);
double convolution_flops(const ShapeContext& c, int weights);

/// The shape rule of Conv, and its result before rounding.
void conv_shape(ShapeContext& c);
std::vector<double> conv_values(const ShapeContext& c);

}  // namespace twinrun
