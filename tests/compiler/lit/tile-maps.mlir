// RUN: %opt | tileweave-opt | FileCheck %s --check-prefix=SAME
// RUN: %opt --tile-expand-math | FileCheck %s --check-prefix=MATH
// RUN: %opt --tile-to-a3 | FileCheck %s --check-prefix=NPU
// RUN: tileweave-codegen %s --emit-vectors | FileCheck %s --check-prefix=CPU

// y = x * rsqrt(sum(x)), for each row.
func.func @scaled(%x: !tile.memory<f32>, %y: !tile.memory<f32>, %rows: index, %by: f64 loc("by")) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f64
  %rest = arith.subf %one, %by : f64
  %factor = arith.truncf %rest : f64 to f32
  scf.for %i = %c0 to %rows step %c8 {
    %at = arith.muli %i, %c64 : index
    %from = tile.window %x[%at] [%c8, %c64] [%c64, %c1] : <f32> -> <f32>
    %to = tile.window %y[%at] [%c8, %c64] [%c64, %c1] : <f32> -> <f32>
    %a = tile.load[%c8, %c64] %from : !tile.window<f32> {slots = 2} -> tensor<8x64xf32>
    %sum = tile.reduce[%c8, %c1] %a : tensor<8x64xf32>, %zero : f32 {axis = 1} -> tensor<8x1xf32> {
    ^bb0(%p: f32, %q: f32):
      %r = arith.addf %p, %q : f32
      tile.yield %r : f32
    }
    %scale = tile.map[%c8, %c1] (%sum : tensor<8x1xf32>) -> tensor<8x1xf32> {
    ^bb0(%p: f32):
      %q = math.rsqrt %p : f32
      %r = arith.mulf %q, %factor : f32
      tile.yield %r : f32
    }
    %b = tile.map[%c8, %c64] (%a, %scale : tensor<8x64xf32>, tensor<8x1xf32>) -> tensor<8x64xf32> {
    ^bb0(%p: f32, %q: f32):
      %r = arith.mulf %p, %q : f32
      tile.yield %r : f32
    }
    tile.store %b, %to : tensor<8x64xf32>, !tile.window<f32>
  }
  return
}

// SAME: tile.load[%c8, %c64] %{{.*}} {slots = 2 : i64} -> tensor<8x64xf32>
// SAME: tile.reduce[%c8, %c1]
// SAME: math.rsqrt

// MATH-NOT: math.rsqrt
// MATH: %[[ROOT:.*]] = math.sqrt
// MATH-NEXT: arith.divf %{{.*}}, %[[ROOT]]

// The host computes the difference, the load has a ring, and a column spreads without a copy.
// NPU: func.func @scaled({{.*}}: index, %{{.*}}: f32, %[[DERIVED:.*]]: f32)
// NPU-SAME: pto.kernel_kind = #pto.kernel_kind<vector>
// NPU-NOT: arith.subf
// NPU: pto.alloc_multi_tile
// NPU: scf.for
// NPU: pto.multi_tile_get
// NPU: pto.tload
// NPU: pto.trowsum
// NPU: pto.tmuls {{.*}}%[[DERIVED]]
// NPU: pto.trowexpandmul
// NPU: pto.tstore

// Both loops read x where it lies, and the last stores straight to y.
// CPU-LABEL: llvm.func @block
// CPU: arith.subf {{.*}} : f64
// CPU: arith.addf {{.*}} : vector<16xf32>
// CPU: math.sqrt {{.*}} : vector<16xf32>
// CPU: llvm.intr.masked.store
// CPU-NOT: llvm.store
// CPU: %[[PRODUCT:.*]] = arith.mulf {{.*}} : vector<16xf32>
// CPU-NOT: llvm.load
// CPU: llvm.store %[[PRODUCT]]
// CPU-NOT: llvm.store
