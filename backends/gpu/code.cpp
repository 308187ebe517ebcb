#include "code.h"

namespace twinrun::gpu {

Code with_parts(std::string_view pattern, std::initializer_list<Code> parts) {
  Code text;
  for (const Code& part : parts) {
    const size_t mark = pattern.find('$');
    plugin::require(mark != std::string_view::npos, "a kernel's text has more parts than places");
    text.append(pattern.substr(0, mark)).append(part);
    pattern.remove_prefix(mark + 1);
  }
  return text.append(pattern);
}

const std::string_view kLibrary = R"(
float larger(float a, float b) { return a > b || isnan(a) ? a : b; }
float smaller(float a, float b) { return a < b || isnan(a) ? a : b; }
float from_f16(ushort bits) { return vload_half(0, (const half*)&bits); }
ushort to_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half*)&bits); return bits; }
float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
ushort to_bf16(float x) { return isnan(x) ? 0x7fc0 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16; }
)";

bool is_real(int32_t dtype) {
  return dtype == TWINRUN_FLOAT32 || dtype == TWINRUN_FLOAT16 || dtype == TWINRUN_BFLOAT16;
}

bool is_whole(int32_t dtype) {
  return (dtype >= TWINRUN_UINT8 && dtype <= TWINRUN_BOOL) || dtype == TWINRUN_UINT32 || dtype == TWINRUN_UINT64;
}

Code stored_type_name(int32_t dtype) {
  static const std::map<int, Code> names{{8, "char"}, {16, "short"}, {32, "int"}, {64, "long"}};
  if (dtype == TWINRUN_FLOAT32) return "float";
  const auto name = names.find(plugin::bit_width(dtype));
  plugin::require(name != names.end(), "it takes only elements of 1, 2, 4 or 8 bytes");
  const bool is_signed = dtype == TWINRUN_INT8 || (dtype >= TWINRUN_INT16 && dtype <= TWINRUN_INT64);
  return (is_signed ? "" : "u") + name->second;
}

Code type_name(int32_t dtype) { return is_real(dtype) ? "float" : stored_type_name(dtype); }

namespace {

Code converted(std::string_view direction, int32_t dtype, const Code& element) {
  if (dtype == TWINRUN_FLOAT32 || !is_real(dtype)) return element;
  return code("$_$($)", direction, dtype == TWINRUN_FLOAT16 ? "f16" : "bf16", element);
}

}  // namespace

Code load(int32_t dtype, const Code& buffer, const Code& index) {
  return converted("from", dtype, code("$[$]", buffer, index));
}

Code store(int32_t dtype, const Code& buffer, const Code& index, const Code& element) {
  return code("$[$] = $;", buffer, index, converted("to", dtype, element));
}

Code rounded(int32_t dtype, const Code& element) { return converted("from", dtype, converted("to", dtype, element)); }

}  // namespace twinrun::gpu
