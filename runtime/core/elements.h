// Reads and writes the elements of a tensor of any type, so that plain code needs no template for each type.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "twinrun/tensor.h"

namespace twinrun {

/// Any number or bool, exactly, apart from 64-bit integers beyond 2^53.
double get_double(const Tensor& tensor, int64_t position);
/// Floats are truncated and clamped, with NaN as 0. A uint64 keeps its bits.
int64_t get_int(const Tensor& tensor, int64_t position);

/// Rounds once to a floating-point type. For an integer type it truncates, then wraps; NaN gives 0.
void set_double(Tensor& tensor, int64_t position, double value);
/// Wraps to an integer type, and rounds once to a floating-point type.
void set_int(Tensor& tensor, int64_t position, int64_t value);

/// The same for whole tensors. `values` has one entry for each element.
std::vector<double> to_doubles(const Tensor& tensor);
std::vector<int64_t> to_ints(const Tensor& tensor);
void store(Tensor& tensor, std::span<const double> values);
void store(Tensor& tensor, std::span<const int64_t> values);

Tensor tensor_from(DType dtype, Shape shape, const std::vector<double>& values);
Tensor tensor_from_ints(DType dtype, Shape shape, const std::vector<int64_t>& values);
/// Converts numbers and bools by the rules above; integers never pass through floating point.
Tensor converted(const Tensor& tensor, DType dtype);

/// The bit pattern of an element of up to 64 bits.
uint64_t get_bits(const Tensor& tensor, int64_t position);
void set_bits(Tensor& tensor, int64_t position, uint64_t bits);

/// Copies a run of elements between tensors of one type: any type, strings and packed ones too.
void copy_elements(Tensor& to, int64_t to_position, const Tensor& from, int64_t from_position, int64_t count = 1);
/// Fills `to` in row-major order from `from[offset + Σ index[axis] × strides[axis]]`, over the indices of `shape`.
void copy_strided(Tensor& to, const Shape& shape, const Tensor& from, int64_t offset, const Shape& strides);
/// Axis `i` of the result is axis `permutation[i]` of `tensor`.
Tensor transposed(const Tensor& tensor, const std::vector<int64_t>& permutation);
/// `tensor` repeated to `shape`, which it must broadcast to. Shares the elements where nothing repeats.
Tensor broadcast_to(const Tensor& tensor, const Shape& shape);

}  // namespace twinrun
