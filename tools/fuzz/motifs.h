// A motif adds a few nodes to a sketch: one operator, or a pattern that a rewrite looks for.
#pragma once

#include <vector>

#include "tools/fuzz/sketch.h"

namespace twinrun::fuzzing {

/// A list holds a motif several times to have it drawn more often.
using Motif = void (*)(Sketch&);

std::vector<Motif> elementwise_motifs();
std::vector<Motif> image_motifs();
std::vector<Motif> product_motifs();
std::vector<Motif> row_motifs();
std::vector<Motif> movement_motifs();
std::vector<Motif> structure_motifs();

/// An activation, as one operator or spelt out.
Wire* add_activation(Sketch& s, Wire* x);

}  // namespace twinrun::fuzzing
