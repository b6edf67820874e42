#pragma once

#include "compiler/support/support.h"

namespace tileweave::pto {
using namespace support;
}  // namespace tileweave::pto
