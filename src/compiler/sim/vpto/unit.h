// Runs the ops of the register level on a simulated core.
#pragma once

#include "compiler/sim/values.h"
#include "compiler/vpto/record.h"

namespace tileweave::pto {

class SimCore;

class RegisterUnit {
 public:
  explicit RegisterUnit(SimCore& core) : core_(core) {}
  void Run(const RegisterOp& op);

 private:
  struct Place {
    Memory* memory;
    int64_t byte;
  };
  // Pieces of `width` bytes: where each lies in a register, and where in memory.
  struct Pieces {
    int64_t width;
    std::vector<int64_t> at = {}, addresses = {};
    void Add(int64_t byte, int64_t address) {
      at.push_back(byte);
      addresses.push_back(address);
    }
  };

  // unit.cc
  int64_t Integer(StringRef name, int64_t otherwise = 0) const;
  SmallVector<int64_t, 4> Integers(const Clause* clause) const;
  const Register& Vector(StringRef name) const;
  // A scalar as a lane of 64 bits or of its float; and as a lane of its own width.
  Register Lane(Value scalar) const;
  Register Word(Value scalar) const;
  void Give(size_t result, Register value);
  void GiveInteger(size_t result, int64_t value);
  // Another core's memory if it lies in a space of the other kind.
  Place PlaceOf(Value pointer, int64_t subblock = 0) const;
  void ExpectAligned(int64_t address, int64_t bytes) const;
  Grid GridOf(Place place, Element element, int64_t rows, int64_t cols,
              llvm::function_ref<int64_t(int64_t)> row,
              llvm::function_ref<int64_t(int64_t)> col) const;
  void Compute();
  void Barrier();
  void Scalar();

  // loads.cc
  void Read(Memory* memory, const Pieces& pieces, Register& into);
  void Write(Memory* memory, const Pieces& pieces, const Register& from);
  bool IsActive(const Register& mask, int64_t lane, int64_t lanes);
  // The address that it starts at. It gives the op's pointer, if that has one.
  int64_t Advance(int64_t bytes);
  void KeepNeeded(Pieces& pieces, Register& into) const;
  // For the block and group forms of loads and stores.
  Pieces Strided(const Register& vector);
  static Pieces Bytewise(int64_t first, int64_t count);
  static Register Packed(const Register& mask, int64_t step);
  void Load();
  void Store();
  void Indexed();
  void TransferMask();
  void Stream();
  void Sort();
  void Merge();

  // transfers.cc
  void Copy();
  void Pad(const Grid& rows, int64_t left, int64_t right, const Register& value);
  void Fill();
  void ToFractals();

  // cube.cc
  void ToCube();
  void LoadScales();
  Grid Fractals(Place place, Element element, int64_t rows, int64_t cols, int64_t stride,
                int64_t c0) const;
  Plane Factor(StringRef name, int64_t rows, int64_t k);
  void Multiply();
  Plane Finished(Plane sums, Element to);
  void WriteBack();

  SimCore& core_;
  const RegisterOp* op_ = nullptr;
  // The operands of the last op of each name that sets something.
  llvm::StringMap<std::array<int64_t, 2>> settings_;
  std::optional<Register> padding_;
  StringRef atomic_, atomic_type_;
  // The special registers: bytes that a stream has stored, and that the last `vsqz` has kept.
  int64_t stored_ = 0, squeezed_ = 0;
  std::array<int64_t, 4> merged_ = {};
  // What unit flags pass on: the last product that has set them, and the last copy that has cleared
  // them.
  Clock produced_, consumed_;
  mutable Memory slopes_;
};

}  // namespace tileweave::pto
