// RUN: %opt --tile-to-a5 | FileCheck %s --check-prefixes=NPU,A5
// RUN: %opt --tile-to-a3 | FileCheck %s --check-prefixes=NPU,A3
// RUN: tileweave-codegen %s --emit-vectors | FileCheck %s --check-prefix=CPU

// c = |a @ b|, over any depth.
func.func @product(%a: !tile.memory<f16>, %b: !tile.memory<f16>, %c: !tile.memory<f32>, %k: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %left = tile.window %a[%c0] [%c64, %k] [%k, %c1] : <f16> -> <f16>
  %right = tile.window %b[%c0] [%k, %c64] [%c64, %c1] : <f16> -> <f16>
  %to = tile.window %c[%c0] [%c64, %c64] [%c64, %c1] : <f32> -> <f32>
  %sums = tile.matmul[%c64, %c64] %left : !tile.window<f16>, %right : !tile.window<f16> -> tensor<64x64xf32>
  %sizes = tile.map[%c64, %c64] (%sums : tensor<64x64xf32>) -> tensor<64x64xf32> {
  ^bb0(%p: f32):
    %r = math.absf %p : f32
    tile.yield %r : f32
  }
  tile.store %sizes, %to : tensor<64x64xf32>, !tile.window<f32>
  return
}

// Only on A2/A3 does the FIFO go through global memory.
// A5: func.func @product({{.*}}: index)
// A3: func.func @product({{.*}}: index, %{{.*}}: !pto.ptr<i8{{.*}})

// The factors have rings, and the sum stays in its accumulator.
// NPU: pto.section.cube
// NPU-COUNT-2: pto.alloc_multi_tile
// NPU: scf.for
// NPU-COUNT-2: pto.tload
// NPU: pto.tmatmul.acc
// NPU-NEXT: }
// NPU: pto.tpush_to_aiv{{.*}}split = 1

// Each vector core gets half of the rows.
// NPU: pto.section.vector
// NPU: pto.get_subblock_idx
// NPU: pto.tpop_from_aic{{.*}}vec, 32x64xf32
// NPU: pto.tabs
// NPU: pto.tfree_from_aic
// NPU: pto.tstore

// The map is the product's epilogue.
// CPU-LABEL: llvm.func @block
// CPU-NOT: math.absf
// CPU: llvm.mlir.addressof @epilogue
// CPU-LABEL: llvm.func @epilogue
// CPU: math.absf {{.*}} : vector<16xf32>
