#pragma once

#include "twinrun/error.h"
#include "twinrun/model.h"
#include "twinrun/session.h"
#include "twinrun/tensor.h"
#include "twinrun/value.h"
