// RUN: %opt %s --pass-pipeline='builtin.module(symtile-to-llvm{target=gfx942})' | FileCheck %s --check-prefixes=CHECK,AMD
// RUN: %opt %s --pass-pipeline='builtin.module(symtile-to-llvm{target=sm_90})' | FileCheck %s --check-prefixes=CHECK,NVIDIA
// RUN: %opt %s --pass-pipeline='builtin.module(symtile-to-llvm{target=cpu})' | mlir-translate --allow-unregistered-dialect --mlir-to-llvmir | FileCheck %s --check-prefix=CPU
// RUN: not %opt %s --pass-pipeline='builtin.module(symtile-to-llvm{target=gfx1})' 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: unknown target 'gfx1'; there are gfx90a, gfx942

!data = !symtile.ptr<f32, symmetric>
!words = !symtile.ptr<i64, symmetric>

func.func private @right() -> i32 {
  %one = arith.constant 1 : i32
  %rank = symtile.rank
  %ranks = symtile.world_size
  %next = arith.addi %rank, %one : i32
  %right = symtile.mod %next, %ranks : i32
  return %right : i32
}

// The data is written, every wave drains and meets, and only then comes the signal.
// CHECK-NOT: @right
// AMD: llvm.func amdgpu_kernelcc @shift
// NVIDIA: llvm.func ptx_kernelcc @shift
// AMD: llvm.store {{.*}} {alignment = 16 : i64} : vector<4xi32>, !llvm.ptr<1>
// NVIDIA: st.global.v4.b32
// CHECK: llvm.call @symtile_drain
// CHECK: llvm.call @symtile_vote
// CHECK: llvm.call @symtile_notify
// CHECK: llvm.call @symtile_observe
// CPU: define void @shift(
// CPU: store <128 x float>
func.func @shift(%data: !data {symtile.divisibility = 16 : i32}, %ready: !words) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i64
  %values = arith.constant dense<1.0> : tensor<1024xf32>
  %at = symtile.arange : tensor<1024xi32>
  %right = call @right() : () -> i32
  symtile.put %data[%at], %values to %right : (!data, tensor<1024xi32>, tensor<1024xf32>, i32) -> ()
  symtile.signal %ready[%zero] set %one on %right : (!words, i32, i64, i32) -> ()
  symtile.wait %ready[%zero], %one from %right : (!words, i32, i64, i32) -> ()
  return
}
