#pragma once

// The whole public API.
#include "tileweave/collectives.h"
#include "tileweave/dtype.h"
#include "tileweave/error.h"
#include "tileweave/executor.h"
#include "tileweave/format.h"
#include "tileweave/fused.h"
#include "tileweave/launcher.h"
#include "tileweave/matmul.h"
#include "tileweave/matrix.h"
#include "tileweave/moe.h"
#include "tileweave/quantized.h"
#include "tileweave/reduce_op.h"
#include "tileweave/runtime.h"
#include "tileweave/symmetric.h"
#include "tileweave/team.h"
