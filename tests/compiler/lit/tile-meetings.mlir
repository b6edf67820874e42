// RUN: %opt --tile-to-a5 | FileCheck %s

// The cube core reads what a vector core has written, so they meet in between.
func.func @through_scratch(%y: !tile.memory<f32>, %v: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %own = tile.scratch {bytes = 1024} : () -> !tile.memory<f32>
  %kept = tile.window %own[%c0] [%c16, %c16] [%c16, %c1] : <f32> -> <f32>
  %to = tile.window %y[%c0] [%c16, %c16] [%c16, %c1] : <f32> -> <f32>
  %filled = tile.map[%c16, %c16] () -> tensor<16x16xf32> {
    tile.yield %v : f32
  }
  tile.store %filled, %kept : tensor<16x16xf32>, !tile.window<f32>
  %a = tile.load[%c16, %c16] %kept : !tile.window<f32> -> tensor<16x16xf32>
  %square = tile.matmul[%c16, %c16] %a : tensor<16x16xf32>, %a : tensor<16x16xf32> -> tensor<16x16xf32>
  tile.store %square, %to : tensor<16x16xf32>, !tile.window<f32>
  return
}

// CHECK: func.func @through_scratch({{.*}}: f32, %{{.*}}: !pto.ptr<i8{{.*}})
// CHECK: pto.section.cube
// CHECK: pto.sync.wait {{.*}}14
// CHECK-NEXT: pto.sync.set {{.*}}15
// CHECK: pto.tload
// CHECK: pto.tmatmul
// CHECK: pto.tstore
// CHECK: pto.section.vector
// CHECK: pto.texpands
// CHECK: pto.tstore
// CHECK: pto.sync.set {{.*}}14
// CHECK-NEXT: pto.sync.wait {{.*}}15
// CHECK-NOT: pto.tstore
