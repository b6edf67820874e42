// Tiles, tensors, FIFOs and the modes of instructions.
#pragma once

#include <type_traits>

#include "pto/builtins.hpp"

namespace pto {

enum class TileType { Vec, Mat, Left, Right, Acc, Bias, Scaling, ScaleLeft, ScaleRight };
enum class BLayout { RowMajor, ColMajor };
enum class SLayout { NoneBox, RowMajor, ColMajor };
enum class PadValue { Null, Zero, Max, Min };
enum class CompactMode { Null, Normal, RowPlusOne };
enum class Layout { ND, DN, NZ, MX_A_ZZ, MX_B_NN, MX_A_ND, MX_B_DN };

enum class AccPhase { Unspecified, Partial, Final };
enum class AccToVecMode { SingleModeVec0, SingleModeVec1, DualModeSplitM, DualModeSplitN };
enum class AtomicType { AtomicNone, AtomicAdd };
enum class CmpMode { EQ, NE, LT, LE, GT, GE };
enum class Coalesce { Row, Elem };
enum class GatherAxis { GATHER_ROW, GATHER_COL };
enum class GatherOOB { Undefined, Clamp, Wrap, Zero };
enum class HistByte { BYTE_0, BYTE_1, BYTE_2, BYTE_3 };
enum class LayoutMode_t { NZ2NZ, NZ2ND, NZ2DN };
enum class MaskPattern { P0101, P1010, P0001, P0010, P0100, P1000, P1111 };
enum class MxQuantAlg { OcpMxFp8E4M3, NvMxFp8E4M3, OcpMxFp4E2M1, NvMxFp4E2M1 };
enum class PrintFormat { Width8_Precision4, Width8_Precision2, Width10_Precision6 };
enum class QuantType { MXFP8, MXFP4_E2M1, INT8_SYM, INT8_ASYM };
enum class ReluPreMode { NoRelu, NormalRelu };
enum class RoundMode {
  CAST_NONE,
  CAST_RINT,
  CAST_ROUND,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_TRUNC,
  CAST_ODD
};
enum class SaturationMode { ON, OFF };
enum class ScatterAtomicOp { None, Add, Max, Min };
enum class ScatterAxis { SCATTER_ROW, SCATTER_COL };
enum class ScatterConflict { Last, Default };
enum class ScatterOOB { Undefined, Skip, Clamp, Wrap };
enum class STPhase { Unspecified, Partial, Final };
enum class SyncAllMode { Hard, Soft };
enum class SyncCoreType { AIVOnly, AICOnly, Mix };
enum class TFillPadMode { Normal, InPlace, Expand };
enum class TileSplitAxis {
  TILE_NO_SPLIT,
  TILE_UP_DOWN,
  TILE_LEFT_RIGHT,
  TILE_UP_DOWN_ODD,
  TILE_LEFT_RIGHT_ODD
};
enum class TInsertMode { SPLIT2, SPLIT4 };
enum class VecStoreMode { ND, NZ };

enum class DivAlgorithm { DEFAULT, HIGH_PRECISION };
enum class ExpAlgorithm { DEFAULT, HIGH_PRECISION };
enum class FmodAlgorithm { DEFAULT, HIGH_PRECISION };
enum class LogAlgorithm { DEFAULT, HIGH_PRECISION };
enum class PowAlgorithm { DEFAULT, HIGH_PRECISION };
enum class RecipAlgorithm { DEFAULT, HIGH_PRECISION };
enum class RemAlgorithm { DEFAULT, HIGH_PRECISION };
enum class RsqrtAlgorithm { DEFAULT, HIGH_PRECISION };
enum class SqrtAlgorithm { DEFAULT, HIGH_PRECISION };

enum Direction : uint8_t {
  DIR_C2V = 1,
  DIR_V2C,
  DIR_BOTH,
#ifdef PTO_NPU_ARCH_A5
  DIR_C2V_GM,
  DIR_V2C_GM,
  DIR_BOTH_GM,
#endif
};

// A valid extent of -1 is passed to the constructor.
template <TileType kSpace, typename Element, int kRows, int kCols, BLayout kOrder, int kValidRows,
          int kValidCols, SLayout kBoxes, int kBoxBytes, PadValue kPad, CompactMode kCompact>
struct Tile {
  using DType = Element;
  static constexpr TileType kTileSpace = kSpace;
  static constexpr int kPassed = (kValidRows == -1) + (kValidCols == -1);

  static_assert(kRows > 0 && kCols > 0 && kValidRows <= kRows && kValidCols <= kCols);
  static_assert(kBoxBytes == 32 || kBoxBytes == 512 || kBoxBytes == 1024);
  static_assert(kBoxes != SLayout::NoneBox ||
                (kOrder == BLayout::RowMajor ? kCols : kRows) * sizeof(Element) % 32 == 0);

  Tile();
  Tile(unsigned extent)
    requires(kPassed == 1 && kValidRows != 0 && kValidCols != 0);
  Tile(unsigned rows, unsigned cols)
    requires(kPassed == 2);

  Element*& data();
  unsigned GetValidRow() const
    requires(kValidRows != 0);
  unsigned GetValidCol() const
    requires(kValidCols != 0);
  void SetValidShape(unsigned rows, unsigned cols)
    requires(kPassed == 2);
  Element GetValue(uint32_t offset)
    requires(kSpace == TileType::Vec);
  void SetValue(uint32_t offset, Element value)
    requires(kSpace == TileType::Vec);
};

template <int64_t, int64_t, int64_t, int64_t, int64_t>
struct Shape {
  Shape();
  Shape(int64_t, int64_t, int64_t, int64_t, int64_t);
};

template <int64_t, int64_t, int64_t, int64_t, int64_t>
struct Stride {
  Stride();
  Stride(int64_t, int64_t, int64_t, int64_t, int64_t);
};

template <typename Element, typename Extents, typename Steps, Layout kLayout>
struct GlobalTensor {
  using TensorElement = Element;

  GlobalTensor();
  GlobalTensor(Element* data, const Extents& shape = {}, const Steps& strides = {});

  Element* data();
  int64_t GetShape(int dimension);
  int64_t GetStride(int dimension);
};

template <uint8_t kFlag, uint8_t kDirection, uint32_t kSlotBytes, uint32_t kSlots,
          uint32_t kLocalSlots, bool kNoSplit>
struct TPipe {
  static constexpr uint8_t kFifoFlag = kFlag;
  static constexpr uint32_t SyncPeriod = kSlots > 2 ? kSlots / 2 : kSlots;
  struct Producer {
    uint32_t tileIndex;
    template <TileSplitAxis>
    void allocate() const;
  } prod;

  explicit TPipe(void* global, uint32_t to_vector, uint32_t to_cube);
};

template <LayoutMode_t, QuantMode_t, ReluPreMode>
struct FixpipeParams {};

struct MrgSortExecutedNumList {
  uint16_t counts[4];
};
using TRandomKey = uint32_t[2];
using TRandomCounter = uint32_t[4];

uint16_t getFFTSMsg(uint16_t mode, uint16_t flag);

// These stand in a namespace of their own, where a kernel's names cannot meet them.
namespace is {

template <typename T>
concept Tile = requires { T::kTileSpace; };
template <typename T, TileType kSpace>
concept In = T::kTileSpace == kSpace;
template <typename T>
concept Vec = In<T, TileType::Vec>;
template <typename T>
concept Tensor = requires { typename T::TensorElement; };
template <typename T>
concept Operand = Tile<T> || Tensor<T>;
template <typename T>
concept Fifo = requires { T::kFifoFlag; };

}  // namespace is
}  // namespace pto
