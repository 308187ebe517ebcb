// A motif adds a few nodes to a sketch: one operator, or a pattern that a rewrite looks for.
#pragma once

#include <vector>

#include "tools/fuzz/sketch.h"

namespace twinrun::fuzzing {

/// A list holds a motif several times to have it drawn more often.
using Motif = void (*)(Sketch&);

std::vector<Motif> elementwise_motifs();
std::vector<Motif> image_motifs();
std::vector<Motif> matmul_motifs();
std::vector<Motif> decoder_motifs();
std::vector<Motif> row_motifs();
std::vector<Motif> movement_motifs();
std::vector<Motif> structure_motifs();
std::vector<Motif> quantized_motifs();
Motif pipeline_motif();

/// An activation, as one operator or spelt out.
Wire* add_activation(Sketch& s, Wire* x);
/// The attributes of a window that fits the image at least once, and its size in `kernel`.
AttributeValues window(Sketch& s, const Shape& image, Shape& kernel);
int64_t group_count(Dice& d, int64_t channels);

}  // namespace twinrun::fuzzing
