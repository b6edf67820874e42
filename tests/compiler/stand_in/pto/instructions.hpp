// The instructions on tiles. A template parameter that stands twice demands one type of both
// operands.
#pragma once

#include "pto/types.hpp"

#define PTO_ALGORITHM(kind) kind##Algorithm = kind##Algorithm::DEFAULT
#define PTO_UNARY(name) void name(is::Vec auto& dst, is::Vec auto& src)
#define PTO_BINARY(name) void name(is::Vec auto& dst, is::Vec auto& a, is::Vec auto& b)
#define PTO_BINARY_TMP(name) \
  void name(is::Vec auto& dst, is::Vec auto& a, is::Vec auto& b, is::Vec auto& tmp)
#define PTO_SCALAR(name) \
  template <is::Vec Src> \
  void name(is::Vec auto& dst, Src& src, typename Src::DType k)

namespace pto {

void TASSIGN(is::Tile auto& tile, uint64_t address);
void TGET_SCALE_ADDR(is::Tile auto& dst, is::Tile auto& src);

// Elementwise ops, reductions and broadcasts.
PTO_UNARY(TABS);
PTO_UNARY(TNEG);
PTO_UNARY(TNOT);
PTO_UNARY(TRELU);
PTO_UNARY(TCOLMAX);
PTO_UNARY(TCOLMIN);
PTO_UNARY(TCOLPROD);
PTO_UNARY(TCOLSUM);
PTO_UNARY(TCOLEXPAND);
PTO_UNARY(TROWEXPAND);
template <PTO_ALGORITHM(Exp)>
PTO_UNARY(TEXP);
template <PTO_ALGORITHM(Log)>
PTO_UNARY(TLOG);
template <PTO_ALGORITHM(Recip)>
PTO_UNARY(TRECIP);
template <PTO_ALGORITHM(Rsqrt)>
PTO_UNARY(TRSQRT);
template <PTO_ALGORITHM(Sqrt)>
PTO_UNARY(TSQRT);
PTO_BINARY(TADD);
PTO_BINARY(TSUB);
PTO_BINARY(TMUL);
PTO_BINARY(TMAX);
PTO_BINARY(TMIN);
PTO_BINARY(TAND);
PTO_BINARY(TOR);
PTO_BINARY(TSHL);
PTO_BINARY(TSHR);
PTO_BINARY(TPARTADD);
PTO_BINARY(TPARTMUL);
PTO_BINARY(TPARTMAX);
PTO_BINARY(TPARTMIN);
PTO_BINARY(TROWSUM);
PTO_BINARY(TROWPROD);
PTO_BINARY(TROWMAX);
PTO_BINARY(TROWMIN);
PTO_BINARY(TROWARGMAX);
PTO_BINARY(TROWARGMIN);
PTO_BINARY(TCOLARGMAX);
PTO_BINARY(TCOLARGMIN);
PTO_BINARY(TCOLEXPANDADD);
PTO_BINARY(TROWEXPANDADD);
PTO_BINARY_TMP(TROWEXPANDADD);
PTO_BINARY(TCOLEXPANDSUB);
PTO_BINARY(TROWEXPANDSUB);
PTO_BINARY_TMP(TROWEXPANDSUB);
PTO_BINARY(TCOLEXPANDMUL);
PTO_BINARY(TROWEXPANDMUL);
PTO_BINARY_TMP(TROWEXPANDMUL);
PTO_BINARY(TCOLEXPANDMAX);
PTO_BINARY(TROWEXPANDMAX);
PTO_BINARY_TMP(TROWEXPANDMAX);
PTO_BINARY(TCOLEXPANDMIN);
PTO_BINARY(TROWEXPANDMIN);
PTO_BINARY_TMP(TROWEXPANDMIN);
PTO_BINARY(TCOLEXPANDEXPDIF);
PTO_BINARY(TROWEXPANDEXPDIF);
PTO_BINARY_TMP(TROWEXPANDEXPDIF);
template <PTO_ALGORITHM(Div)>
PTO_BINARY(TDIV);
template <PTO_ALGORITHM(Div)>
PTO_BINARY(TCOLEXPANDDIV);
template <PTO_ALGORITHM(Div)>
PTO_BINARY(TROWEXPANDDIV);
template <PTO_ALGORITHM(Div)>
PTO_BINARY_TMP(TROWEXPANDDIV);
template <PTO_ALGORITHM(Fmod)>
PTO_BINARY(TFMOD);
template <PTO_ALGORITHM(Rsqrt)>
PTO_BINARY(TRSQRT);
template <PTO_ALGORITHM(Rem)>
PTO_BINARY_TMP(TREM);
template <PTO_ALGORITHM(Pow)>
PTO_BINARY_TMP(TPOW);
PTO_BINARY_TMP(TXOR);
PTO_BINARY_TMP(TPRELU);
PTO_SCALAR(TADDS);
PTO_SCALAR(TSUBS);
PTO_SCALAR(TMULS);
PTO_SCALAR(TMAXS);
PTO_SCALAR(TMINS);
PTO_SCALAR(TANDS);
PTO_SCALAR(TORS);
PTO_SCALAR(TSHLS);
PTO_SCALAR(TSHRS);
PTO_SCALAR(TFMODS);
PTO_SCALAR(TLRELU);
PTO_SCALAR(TAXPY);
template <PTO_ALGORITHM(Div), is::Vec Src>
void TDIVS(is::Vec auto& dst, Src& src, typename Src::DType k);
template <PTO_ALGORITHM(Div), is::Vec Dst>
void TDIVS(Dst& dst, typename Dst::DType k, is::Vec auto& src);
template <PTO_ALGORITHM(Pow), is::Vec Dst>
void TPOWS(Dst& dst, is::Vec auto& src, typename Dst::DType k, is::Vec auto& tmp);
template <is::Vec Src>
void TREMS(is::Vec auto& dst, Src& src, typename Src::DType k, is::Vec auto& tmp);
template <is::Vec Src>
void TXORS(is::Vec auto& dst, Src& src, typename Src::DType k, is::Vec auto& tmp);
template <is::Tile Dst>
void TEXPANDS(Dst& dst, typename Dst::DType k);
void TCOLSUM(is::Vec auto& dst, is::Vec auto& src, is::Vec auto& tmp, bool as_tree);
void TPARTARGMAX(is::Vec auto& dst, is::Vec auto& a, is::Vec auto& b, is::Vec auto& dst_index,
                 is::Vec auto& a_index, is::Vec auto& b_index);
void TPARTARGMIN(is::Vec auto& dst, is::Vec auto& a, is::Vec auto& b, is::Vec auto& dst_index,
                 is::Vec auto& a_index, is::Vec auto& b_index);
template <HistByte>
PTO_BINARY(THISTOGRAM);
void TCMP(is::Vec auto& mask, is::Vec auto& a, is::Vec auto& b, CmpMode mode);
template <is::Vec Src>
void TCMPS(is::Vec auto& mask, Src& src, typename Src::DType k, CmpMode mode);
template <is::Vec T>
void TSEL(T& dst, is::Vec auto& mask, T& a, T& b, is::Vec auto& tmp);
template <is::Vec Src>
void TSELS(is::Vec auto& dst, is::Vec auto& mask, Src& src, is::Vec auto& tmp,
           typename Src::DType k);

// Conversions.
void TCVT(is::Vec auto& dst, is::Vec auto& src, RoundMode round, SaturationMode saturate);
void TCVT(is::Vec auto& dst, is::Vec auto& src, is::Vec auto& tmp, RoundMode round,
          SaturationMode saturate);
template <is::Vec P>
void TDEQUANT(is::Vec auto& dst, is::Vec auto& src, P& scale, P& offset);
template <QuantType, is::Vec P>
void TQUANT(is::Vec auto& dst, is::Vec auto& src, P& scale, P* offset = nullptr);
template <QuantType, is::Vec P>
void TQUANT(is::Vec auto& dst, is::Vec auto& src, P& scale, is::Vec auto& tmp, P* offset = nullptr);
template <QuantType, VecStoreMode, is::Vec E>
void TQUANT(is::Vec auto& dst, is::Vec auto& src, E* exp, is::Vec auto* max, is::Vec auto* scaling,
            E* boxed);
template <int kAxis, MxQuantAlg, bool kInterleave = false>
void TQUANT(is::Vec auto& dst, is::Vec auto& src, is::Vec auto* exp, is::Vec auto* max,
            is::Vec auto* scaling);

// Generating, picking and sorting.
template <is::Vec Dst, typename T, int kDescending>
void TCI(Dst& dst, T start);
template <is::Vec Dst, is::Vec Tmp, typename T, int kDescending>
void TCI(Dst& dst, T start, Tmp& tmp);
template <is::Vec Dst, int kUpper>
void TTRI(Dst& dst, int diagonal);
template <uint16_t kRounds>
void TRANDOM(is::Vec auto& dst, TRandomKey& key, TRandomCounter& counter);
PTO_BINARY(TTRANS);
PTO_BINARY(TCONCAT);
void TCONCAT(is::Vec auto& dst, is::Vec auto& a, is::Vec auto& b, is::Vec auto& a_bytes,
             is::Vec auto& b_bytes);
PTO_BINARY_TMP(TGATHER);
template <is::Vec Dst, is::Vec Src, MaskPattern, GatherAxis>
void TGATHER(Dst& dst, Src& src);
template <is::Vec Dst, is::Vec Src, is::Vec K, is::Vec Counts, is::Vec Tmp, CmpMode>
void TGATHER(Dst& dst, Src& src, K& k, Counts& counts, Tmp& tmp, int offset);
PTO_BINARY(TGATHERB);
PTO_BINARY(TSCATTER);
template <MaskPattern, ScatterAxis>
PTO_UNARY(TSCATTER);
PTO_BINARY(TSORT32);
PTO_BINARY_TMP(TSORT32);
void TMRGSORT(is::Vec auto& dst, is::Vec auto& src, uint32_t run);
template <is::Vec Dst, is::Vec Tmp, is::Vec A, is::Vec B, bool kStop>
void TMRGSORT(Dst&, MrgSortExecutedNumList&, Tmp&, A&, B&);
template <is::Vec Dst, is::Vec Tmp, is::Vec A, is::Vec B, is::Vec C, bool kStop>
void TMRGSORT(Dst&, MrgSortExecutedNumList&, Tmp&, A&, B&, C&);
template <is::Vec Dst, is::Vec Tmp, is::Vec A, is::Vec B, is::Vec C, is::Vec D, bool kStop>
void TMRGSORT(Dst&, MrgSortExecutedNumList&, Tmp&, A&, B&, C&, D&);

// Products.
#define PTO_PHASE AccPhase = AccPhase::Unspecified
#define PTO_FACTORS is::In<TileType::Left> auto &a, is::In<TileType::Right> auto &b
#define PTO_SCALED                                                                          \
  is::In<TileType::Left> auto &a, is::Tile auto &a_scales, is::In<TileType::Right> auto &b, \
      is::Tile auto &b_scales
#define PTO_PRODUCTS(name)                                                  \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name(C& out, PTO_FACTORS);                                           \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name##_ACC(C& out, C& in, PTO_FACTORS);                              \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name##_BIAS(C& out, PTO_FACTORS, is::In<TileType::Bias> auto& bias); \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name##_MX(C& out, PTO_SCALED);                                       \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name##_MX(C& out, C& in, PTO_SCALED);                                \
  template <PTO_PHASE, is::In<TileType::Acc> C>                             \
  void name##_MX(C& out, PTO_SCALED, is::In<TileType::Bias> auto& bias)
PTO_PRODUCTS(TMATMUL);
PTO_PRODUCTS(TGEMV);

// Transfers. An accumulator can be scaled as it leaves, by a tile or by a number.
void TLOAD(is::Tile auto& dst, is::Tensor auto& src);
void TPREFETCH(is::Tile auto& dst, is::Tensor auto& src);
#define PTO_STORE_MODES AtomicType = AtomicType::AtomicNone, ReluPreMode = ReluPreMode::NoRelu
template <is::Tile Src, is::Tensor Dst, PTO_STORE_MODES>
void TSTORE(Dst& dst, Src& src, uint64_t scale = 0);
template <STPhase, is::Tile Src, is::Tensor Dst, PTO_STORE_MODES>
void TSTORE(Dst& dst, Src& src, uint64_t scale = 0);
template <is::Tile Src, is::Tensor Dst, is::Tile Scales, PTO_STORE_MODES>
void TSTORE_FP(Dst& dst, Src& src, Scales& scales);
#define PTO_MOVES(name, ...)                                                        \
  template <is::Tile Dst, is::Tile Src, ReluPreMode = ReluPreMode::NoRelu>          \
  void name(Dst&, Src& __VA_OPT__(, ) __VA_ARGS__);                                 \
  template <is::Tile Dst, is::Tile Src, ReluPreMode>                                \
  void name(Dst&, Src&, uint64_t scale __VA_OPT__(, ) __VA_ARGS__);                 \
  template <is::Tile Dst, is::Tile Src, AccToVecMode, ReluPreMode>                  \
  void name(Dst&, Src& __VA_OPT__(, ) __VA_ARGS__);                                 \
  template <is::Tile Dst, is::Tile Src, AccToVecMode, ReluPreMode>                  \
  void name(Dst&, Src&, uint64_t scale __VA_OPT__(, ) __VA_ARGS__);                 \
  template <is::Tile Dst, is::Tile Src, is::Tile Scales, AccToVecMode, ReluPreMode> \
  void name(Dst&, Src&, Scales& __VA_OPT__(, ) __VA_ARGS__);                        \
  template <is::Tile Dst, is::Tile Src, is::Tile Scales, ReluPreMode>               \
  void name##_FP(Dst&, Src&, Scales& __VA_OPT__(, ) __VA_ARGS__)
PTO_MOVES(TMOV);
PTO_MOVES(TEXTRACT, uint16_t row, uint16_t col);
PTO_MOVES(TINSERT, uint16_t row, uint16_t col);
template <int kAxis = 1>
PTO_BINARY(TMOV);
template <TInsertMode>
void TINSERT(is::Tile auto& dst, is::Tile auto& src, uint16_t row, uint16_t col);
template <is::In<TileType::Mat> T, PadValue = PadValue::Zero>
void TFILLPAD(T& dst, T& src);
template <TFillPadMode = TFillPadMode::Normal>
PTO_UNARY(TFILLPAD);
template <Coalesce, GatherOOB>
void MGATHER(is::Tile auto& dst, is::Tensor auto& table, is::Operand auto& indices);
template <Coalesce, GatherOOB>
void MGATHER(is::Tile auto& dst, is::Tensor auto& table, is::Tensor auto& indices,
             is::Tensor auto& scratch);
template <Coalesce, ScatterAtomicOp, ScatterOOB>
void MSCATTER(is::Tensor auto& table, is::Vec auto& src, is::Vec auto& indices);
#ifdef PTO_NPU_ARCH_A5
template <Coalesce, ScatterAtomicOp, ScatterOOB, ScatterConflict>
void MSCATTER(is::Tensor auto& table, is::Vec auto& src, is::Vec auto& indices);
#endif

// Between cores.
template <is::Fifo F, is::Operand T, TileSplitAxis>
void TPUSH(F& fifo, T& entry);
template <is::Fifo F, is::Tile T, TileSplitAxis>
void TPUSH(F& fifo, T& entry, int32_t subblock);
template <is::Fifo F, is::Tile T, typename Conversion>
void TPUSH(F& fifo, T& entry);
template <is::Fifo F, is::Operand T, TileSplitAxis>
void TPOP(F& fifo, T& entry);
template <is::Fifo F, is::Tile T, TileSplitAxis>
void TPOP(F& fifo, T& entry, int32_t subblock);
template <is::Fifo F, is::Tensor T, TileSplitAxis>
void TALLOC(F& fifo, T& entry);
template <is::Fifo F, TileSplitAxis>
void TFREE(F& fifo);
template <is::Fifo F, is::Tensor T, TileSplitAxis>
void TFREE(F& fifo, T& entry);
template <typename Result>
void SET_QUANT_SCALAR(float scale);
void SET_QUANT_VECTOR(is::Tile auto& scales);
template <SyncCoreType>
void SYNCALL();
template <SyncAllMode, SyncCoreType>
void SYNCALL(is::Tensor auto& workspace, int32_t cores = 0);

template <PrintFormat>
void TPRINT(is::Operand auto& src);
template <PrintFormat>
void TPRINT(is::Tile auto& src, is::Tensor auto& tmp);

}  // namespace pto
