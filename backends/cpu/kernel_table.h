// The CPU backend's kernels. A file FOLDER/NAME_kernels.cpp defines `add_NAME_kernels`, and CMake writes the call.
#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "runtime/core/shape.h"
#include "runtime/core/threads.h"
#include "runtime/execution/backend.h"

namespace twinrun::cpu {

struct Algorithm {
  std::string_view name;
  /// The element types of output 0 that it takes.
  TypeSet types;
  /// The backend names the kernel. Unless `KernelRequest::algorithm` forces it, it may refuse what another does faster.
  std::function<Offer(const KernelRequest&)> make;
};

inline constexpr TypeSet kFloat32{DType::f32};
/// What can be moved as plain bytes.
inline constexpr TypeSet kWholeBytes =
    kNumbers | kBool | kComplex |
    TypeSet{DType::f8e4m3fn, DType::f8e4m3fnuz, DType::f8e5m2, DType::f8e5m2fnuz, DType::f8e8m0};

/// For a kernel on oneDNN or OpenBLAS, which promise no order of their sums.
inline Offer not_reproducible() { return refuse("is not reproducible"); }

class KernelTable {
 public:
  /// An operator's algorithms are tried in the order in which they were added.
  void add(const std::vector<std::string_view>& ops, const Algorithm& algorithm);
  /// For a kernel that takes every node, in plain layout.
  void add(const std::vector<std::string_view>& ops, std::string_view name, TypeSet types,
           Prepared (*prepare)(const PrepareContext&));

  const std::map<std::string_view, std::vector<Algorithm>>& by_operator() const { return algorithms_; }

 private:
  std::map<std::string_view, std::vector<Algorithm>> algorithms_;
};

void add_all_kernels(KernelTable& table);

/// Copies input 0 into another layout.
Kernel make_reorder_kernel(Layout from, Layout to);
/// See `Backend::make_append`.
Kernel make_append_kernel(int axis);

}  // namespace twinrun::cpu
