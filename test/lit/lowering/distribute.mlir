// RUN: %opt %s --pass-pipeline='builtin.module(symtile-distribute{target=gfx942})' | FileCheck %s
// RUN: not %opt %s --pass-pipeline='builtin.module(symtile-distribute{target=sm_90})' 2>&1 | FileCheck %s --check-prefix=WAVE

// WAVE: has no layout for 2 waves of 32

#rows = #symtile.layout<register = [1, 2], lane = [4, 8, 16, 32, 64, 128], warp = [256]>
!at = tensor<512xi32, #rows>
!x = tensor<512xf32, #rows>

// CHECK-LABEL: llvm.func amdgpu_kernelcc @sum
// CHECK-SAME: (%{{.*}}: !llvm.ptr<1>, %{{.*}}: !llvm.ptr<1>, %{{.*}}: i32)
// CHECK-SAME: "128,128"
// CHECK-SAME: symtile.launch = {communicates = false, shared_bytes = 8 : i64, tensor_maps = [], threads = 128 : i64, waits = false}
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// CHECK-COUNT-6: llvm.call @symtile_shuffle_xor
// CHECK-NOT: shuffle_xor
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: llvm.call @symtile_sync_threads
// CHECK: llvm.load {{.*}} !llvm.ptr<3> -> vector<2xf32>
// CHECK: scf.if
// CHECK-NEXT: llvm.store {{.*}} !llvm.ptr<1>
func.func @sum(%p: !symtile.ptr<f32> {symtile.divisibility = 16 : i32}, %i: i32) attributes {symtile.num_warps = 2 : i32} {
  %at = symtile.arange : !at
  %x = symtile.load %p[%at] : (!symtile.ptr<f32>, !at) -> !x
  %sum = symtile.reduce %x axis 0 : (!x) -> f32 {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %a, %b : f32
    symtile.yield %c : f32
  }
  symtile.store %p[%i], %sum : (!symtile.ptr<f32>, i32, f32) -> ()
  return
}

// CHECK-LABEL: llvm.func amdgpu_kernelcc @waits
// CHECK-SAME: waits = true
// CHECK: scf.while
// CHECK: llvm.call @symtile_observe(
// CHECK: llvm.call @symtile_keep_waiting
// CHECK: llvm.call @symtile_report
// CHECK: llvm.call @symtile_observed
// CHECK: llvm.call @symtile_vote
// CHECK: symtile.exit_if
func.func @waits(%p: !symtile.ptr<i32, symmetric>, %i: i32) {
  symtile.wait %p[%i], %i from %i : (!symtile.ptr<i32, symmetric>, i32, i32, i32) -> ()
  return
}
