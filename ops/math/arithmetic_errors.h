// The error rules of the operators in arithmetic_ops.cpp.
#pragma once

#include "runtime/graph/error_context.h"

namespace twinrun {

void add_error(ErrorContext& c);
void subtract_error(ErrorContext& c);
void multiply_error(ErrorContext& c);
void divide_error(ErrorContext& c);
void sum_error(ErrorContext& c);
void mean_error(ErrorContext& c);
void max_error(ErrorContext& c);
void min_error(ErrorContext& c);
void mod_error(ErrorContext& c);
void pow_error(ErrorContext& c);
void prelu_error(ErrorContext& c);

}  // namespace twinrun
