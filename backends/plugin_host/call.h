#pragma once

#include <functional>

#include "backends/plugin_host/description.h"

namespace twinrun::plugin_host {

/// The values of one call into a plug-in.
class Call {
 public:
  /// Keeps an output that the plug-in makes, given its position among the node's, and says where it is.
  using OutputMaker = std::function<TwinrunTensor(size_t output, DType dtype, const Shape& shape)>;

  /// The constants start in host memory, and the outputs without any.
  explicit Call(const Description& description, OutputMaker make_output = {});
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void set(int32_t value, const TwinrunTensor& tensor) { values_[value] = tensor; }
  const TwinrunCall* get() const { return &call_; }
  /// Throws unless the plug-in, which has returned `failure`, has done its work.
  void check(const char* failure, std::string_view plugin) const;

 private:
  static const char* make_output(const TwinrunCall* call, int32_t value, int32_t dtype, int32_t rank,
                                 const int64_t* shape);

  const Description& description_;
  OutputMaker make_output_;
  std::vector<TwinrunTensor> values_;
  TwinrunCall call_;
  std::string refusal_;
};

}  // namespace twinrun::plugin_host
