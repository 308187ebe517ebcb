// Decodes images in memory, through Leptonica.
#include <leptonica/allheaders.h>

#include <mutex>

#include "ops/common/op.h"

namespace twinrun {
namespace {

enum class PixelFormat : uint8_t { rgb, bgr, grayscale };

PixelFormat pixel_format_of(const NodeView& c) {
  return static_cast<PixelFormat>(c.choice_attr("pixel_format", {"RGB", "BGR", "Grayscale"}));
}

int64_t channel_count(const NodeView& c) { return pixel_format_of(c) == PixelFormat::grayscale ? 1 : 3; }

struct ImageDeleter {
  void operator()(PIX* image) const { pixDestroy(&image); }
};
using Image = std::unique_ptr<PIX, ImageDeleter>;

/// Leptonica's debugging aids are what writes files and starts other programs.
void confine_leptonica() {
  setLeptDebugOK(0);
  setMsgSeverity(L_SEVERITY_NONE);
  leptSetStderrHandler([](const char*) {});
}

/// Only the formats that the standard lists reach a decoder.
bool is_standard_format(int format) {
  return format == IFF_BMP || format == IFF_JFIF_JPEG || format == IFF_JP2 || format == IFF_PNG || format == IFF_PNM ||
         format == IFF_WEBP || L_FORMAT_IS_TIFF(format);
}

/// With 32 bits a pixel, or null if the bytes are no image.
Image decode(std::span<const uint8_t> bytes) {
  static std::once_flag confined;
  std::call_once(confined, confine_leptonica);
  constexpr size_t kSignatureBytes = 12;  // Leptonica reads this many to tell the format.
  int format = IFF_UNKNOWN;
  if (bytes.size() >= kSignatureBytes) findFileFormatBuffer(bytes.data(), &format);
  if (!is_standard_format(format)) return nullptr;
  const Image image(pixReadMem(bytes.data(), bytes.size()));
  return Image(image ? pixConvertTo32(image.get()) : nullptr);
}

/// The luma of ITU-R BT.601, with weights of 16 bits.
uint8_t luma(int red, int green, int blue) { return (19595 * red + 38470 * green + 7471 * blue + 32768) >> 16; }

void decoder_shape(ShapeContext& c) {
  c.require_rank(0, 1);
  c.set_dims(0, {Dim::symbol(), Dim::symbol(), channel_count(c)});
}

/// As the standard asks, what cannot be decoded gives an empty image. Alpha is dropped.
void decoder_reference(ReferenceContext& c) {
  const Image image = decode(c.input(0).values<uint8_t>());
  const int64_t height = image ? pixGetHeight(image.get()) : 0, width = image ? pixGetWidth(image.get()) : 0;
  const PixelFormat format = pixel_format_of(c);
  Tensor y(DType::u8, {height, width, channel_count(c)});
  auto next = y.values<uint8_t>().begin();
  for (int64_t row = 0; row < height; ++row) {
    for (uint32_t pixel : std::span(pixGetData(image.get()) + row * pixGetWpl(image.get()), width)) {
      int red = 0, green = 0, blue = 0;
      extractRGBValues(pixel, &red, &green, &blue);
      if (format == PixelFormat::bgr) std::swap(red, blue);
      if (format == PixelFormat::grayscale) {
        *next++ = luma(red, green, blue);
      } else {
        for (int channel : {red, green, blue}) *next++ = channel;
      }
    }
  }
  c.set_output(0, y);
}

}  // namespace

void add_image_decoder_ops(OpRegistry& ops) {
  ops.add({.name = "ImageDecoder",
           .since = 20,
           .attributes = "pixel_format",
           .types = {DType::u8},
           .shape = decoder_shape,
           .reference = decoder_reference});
}

}  // namespace twinrun
