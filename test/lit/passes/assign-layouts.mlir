// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-assign-layouts{wave-size=64}))' | FileCheck %s
// RUN: %opt %s --pass-pipeline='builtin.module(func.func(symtile-assign-layouts{wave-size=1}))' | FileCheck %s --check-prefix=CPU

// Both accesses take the vector that the narrower type allows.
// CHECK-LABEL: @widen
// CHECK-NOT: convert_layout
// CHECK: symtile.load {{.*}} -> tensor<2048xf16, #symtile.layout<register = [1, 2, 4], lane = [8, 16, 32, 64, 128, 256], warp = [512, 1024]>>
// CHECK-NOT: convert_layout
// CHECK: return
// CPU-LABEL: @widen
// CPU-SAME: symtile.num_warps = 16
// CPU: register = [1, 2, 4, 8, 16, 32, 64], lane = [], warp = [128, 256, 512, 1024]
func.func @widen(%from: !symtile.ptr<f16> {symtile.divisibility = 16 : i32}, %to: !symtile.ptr<f32> {symtile.divisibility = 16 : i32}) {
  %at = symtile.arange : tensor<2048xi32>
  %x = symtile.load %from[%at] : (!symtile.ptr<f16>, tensor<2048xi32>) -> tensor<2048xf16>
  %y = arith.extf %x : tensor<2048xf16> to tensor<2048xf32>
  symtile.store %to[%at], %y : (!symtile.ptr<f32>, tensor<2048xi32>, tensor<2048xf32>) -> ()
  return
}

// CHECK-LABEL: @unaligned
// CHECK: symtile.load {{.*}} #symtile.layout<register = [256], lane = [1, 2, 4, 8, 16, 32], warp = [64, 128]>
func.func @unaligned(%from: !symtile.ptr<f32>) {
  %at = symtile.arange : tensor<512xi32>
  %x = symtile.load %from[%at] : (!symtile.ptr<f32>, tensor<512xi32>) -> tensor<512xf32>
  return
}

// Offsets are recomputed in each layout; only the data is converted.
// CHECK-LABEL: @transpose
// CHECK: %[[X:.*]] = symtile.load {{.*}} lane = [1, 2, 4, 8, 16, 32], warp
// CHECK-NEXT: %[[Y:.*]] = symtile.convert_layout %[[X]]
// CHECK-NEXT: symtile.store %{{.*}}, %[[Y]] {{.*}} lane = [32, 64, 128, 256, 512, 1], warp
func.func @transpose(%p: !symtile.ptr<f32>) {
  %side = symtile.arange : tensor<32xi32>
  %column = symtile.reshape %side : tensor<32xi32> -> tensor<32x1xi32>
  %row = symtile.reshape %side : tensor<32xi32> -> tensor<1x32xi32>
  %i = symtile.broadcast %column : tensor<32x1xi32> -> tensor<32x32xi32>
  %j = symtile.broadcast %row : tensor<1x32xi32> -> tensor<32x32xi32>
  %x = symtile.load %p[%j] : (!symtile.ptr<f32>, tensor<32x32xi32>) -> tensor<32x32xf32>
  symtile.store %p[%i], %x : (!symtile.ptr<f32>, tensor<32x32xi32>, tensor<32x32xf32>) -> ()
  return
}

// A small load is made in the layout of the large tile that it feeds.
// CHECK-LABEL: @gather_rows
// CHECK-NOT: convert_layout
// CHECK: return
func.func @gather_rows(%index: !symtile.ptr<i32>, %p: !symtile.ptr<i32>) {
  %rows = symtile.arange : tensor<4xi32>
  %starts = symtile.load %index[%rows] : (!symtile.ptr<i32>, tensor<4xi32>) -> tensor<4xi32>
  %column = symtile.reshape %starts : tensor<4xi32> -> tensor<4x1xi32>
  %i = symtile.broadcast %column : tensor<4x1xi32> -> tensor<4x256xi32>
  %side = symtile.arange : tensor<256xi32>
  %row = symtile.reshape %side : tensor<256xi32> -> tensor<1x256xi32>
  %j = symtile.broadcast %row : tensor<1x256xi32> -> tensor<4x256xi32>
  %at = arith.addi %i, %j : tensor<4x256xi32>
  symtile.store %p[%at], %j : (!symtile.ptr<i32>, tensor<4x256xi32>, tensor<4x256xi32>) -> ()
  return
}

// A hint makes loaded offsets a vector, and a permutation only renames bits.
// CHECK-LABEL: @hint_and_permute
// CHECK: symtile.hint
// CHECK: symtile.load {{.*}} -> tensor<16x64xf32, #symtile.layout<register = [1, 2], lane = [4, 8, 16, 32, 64, 128], warp = [256, 512]>>
// CHECK-NEXT: symtile.permute {{.*}} -> tensor<64x16xf32, #symtile.layout<register = [16, 32], lane = [64, 128, 256, 512, 1, 2], warp = [4, 8]>>
// CHECK-NEXT: symtile.print
func.func @hint_and_permute(%from: !symtile.ptr<f32> {symtile.divisibility = 16 : i32}, %index: !symtile.ptr<i32>) {
  %count = symtile.arange : tensor<1024xi32>
  %at = symtile.reshape %count : tensor<1024xi32> -> tensor<16x64xi32>
  %picks = symtile.load %index[%at] : (!symtile.ptr<i32>, tensor<16x64xi32>) -> tensor<16x64xi32>
  %runs = symtile.hint %picks contiguity [1, 4] divisibility [1, 4] constancy [1, 1] : tensor<16x64xi32>
  %x = symtile.load %from[%runs] : (!symtile.ptr<f32>, tensor<16x64xi32>) -> tensor<16x64xf32>
  %y = symtile.permute %x [1, 0] : tensor<16x64xf32> -> tensor<64x16xf32>
  symtile.print "{f}"(%y) : (tensor<64x16xf32>) -> ()
  return
}
