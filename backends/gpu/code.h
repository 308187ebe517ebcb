// Pieces of a kernel's text, and the types in it.
#pragma once

#include <concepts>
#include <initializer_list>

#include "twinrun/plugin.hpp"

namespace twinrun::gpu {

using Code = std::string;

Code with_parts(std::string_view pattern, std::initializer_list<Code> parts);

/// Each $ in `pattern` takes the next part.
template <class... Parts>
Code code(std::string_view pattern, const Parts&... parts) {
  [[maybe_unused]] const auto spelled = []<class Part>(const Part& part) {
    if constexpr (std::integral<Part>) {
      return std::to_string(part);
    } else {
      return Code(part);
    }
  };
  return with_parts(pattern, {spelled(parts)...});
}

/// The functions that any kernel may call.
extern const std::string_view kLibrary;

/// Float32 and the floats of 16 bits, all of which are computed in float32.
bool is_real(int32_t dtype);
/// Integers and bools.
bool is_whole(int32_t dtype);

/// The type in which a kernel holds an element. One that is neither real nor whole is only moved, as its bits.
Code type_name(int32_t dtype);
/// The same in memory.
Code stored_type_name(int32_t dtype);
Code load(int32_t dtype, const Code& buffer, const Code& index);
Code store(int32_t dtype, const Code& buffer, const Code& index, const Code& element);
/// A float as the type would hold it.
Code rounded(int32_t dtype, const Code& element);

}  // namespace twinrun::gpu
