#pragma once

#include <concepts>
#include <initializer_list>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "twinrun/tensor.h"

#pragma GCC visibility push(default)
namespace twinrun {

/// The value of an operator's attribute. Where the standard asks for a float or a list, an integer or one item will do.
class AttributeValue {
 public:
  using Content = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, Tensor>;

  template <std::integral T>
  AttributeValue(T number) : content_(static_cast<int64_t>(number)) {}
  AttributeValue(double number) : content_(number) {}
  AttributeValue(DType dtype) : content_(static_cast<int64_t>(dtype)) {}
  AttributeValue(const char* text) : content_(std::string(text)) {}
  AttributeValue(std::string text) : content_(std::move(text)) {}
  AttributeValue(const Tensor& tensor) : content_(tensor.clone()) {}

  AttributeValue(std::vector<int64_t> list) : content_(std::move(list)) {}
  AttributeValue(std::vector<double> list) : content_(std::move(list)) {}
  AttributeValue(std::vector<std::string> list) : content_(std::move(list)) {}
  AttributeValue(std::initializer_list<int64_t> list) : content_(std::vector(list)) {}
  template <std::floating_point T>
  AttributeValue(std::initializer_list<T> list) : content_(std::vector<double>(list.begin(), list.end())) {}
  template <std::convertible_to<std::string> T>
  AttributeValue(std::initializer_list<T> list) : content_(std::vector<std::string>(list.begin(), list.end())) {}

  const Content& content() const { return content_; }

 private:
  Content content_;
};

using AttributeValues = std::map<std::string, AttributeValue>;

}  // namespace twinrun
#pragma GCC visibility pop
