// What SSA values are at run time.
#pragma once

#include <variant>

#include "compiler/ir/dialect.h"
#include "compiler/sim/memory.h"
#include "compiler/sim/vpto/register.h"

namespace tileweave::pto {

// What every integer in made-up memory is. Loops over such a count go round, and more than twice.
constexpr int64_t kMadeUpInteger = 3;

struct TileHandle {
  TileType type;
  TileLayout layout;
  int64_t valid_rows, valid_cols;
  // Null until something gives the tile an address.
  Memory* memory = nullptr;
  int64_t address = 0;

  // From the first element on, whatever is valid.
  Grid Corner(int64_t rows, int64_t cols) const;
};

struct ViewHandle {
  int64_t address = 0;
  Element element = Element::kU8;
  SmallVector<int64_t, 5> shape = {}, strides = {};
  // How far the tensor that it is a window of goes on from its first element; negative if that lies
  // outside the tensor.
  SmallVector<int64_t, 5> room = {};
  // "nz" and the like, or empty.
  StringRef layout = {};
};

struct Datum {
  // An integer as Wrap holds it, or a pointer. A float is in `real`.
  int64_t integer = 0;
  double real = 0;
  // Of a scalar that comes from memory that nothing has written.
  uint8_t tag = kDefined;
  // Stack objects are maps from a path of indices. A Clock is the end of an asynchronous copy.
  using Stack = std::map<SmallVector<int64_t, 2>, Datum>;
  std::shared_ptr<std::variant<TileHandle, ViewHandle, Stack, Clock, Register>> object = {};

  template <typename T>
  static Datum Holding(T value) {
    return {.object = std::make_shared<typename decltype(object)::element_type>(std::move(value))};
  }
};

}  // namespace tileweave::pto
