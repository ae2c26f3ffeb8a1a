//===- MemoryOps.td - Pointers and this rank's memory ------*- tablegen -*-===//

def OffsetOp : Symtile_Op<"offset", [Pure, AllTypesMatch<["base", "result"]>]> {
  let summary = "Moves a pointer by a signed number of elements";
  let description = [{
    ```mlir
    %rest = symtile.offset %data, %n : !symtile.ptr<f32, symmetric>, i32
    ```
  }];
  let arguments = (ins Symtile_Pointer:$base, Offset:$offset);
  let results = (outs Symtile_Pointer:$result);
  let assemblyFormat =
      "$base `,` $offset attr-dict `:` type($base) `,` type($offset)";
  let hasFolder = 1;
}

def PointerCastOp : Symtile_Op<"ptr_cast", [Pure]> {
  let summary = "Changes a pointer's type, or converts it to or from an address";
  let description = [{
    A table of pointers is read through the pointer cast from 0, with each
    address divided by the size of an element as its offset.

    ```mlir
    %address = symtile.ptr_cast %data : !symtile.ptr<f32, symmetric> -> i64
    ```
  }];
  let arguments = (ins AnyTypeOf<[Symtile_Pointer, I64]>:$source);
  let results = (outs AnyTypeOf<[Symtile_Pointer, I64]>:$result);
  let assemblyFormat =
      "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def LoadOp : Symtile_AccessOp<"load", "(`volatile` $isVolatile^)?",
    [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Reads this rank's memory";
  let description = [{
    Elements that are masked off are not read, and give zero. A `volatile` load
    reads memory each time it runs, and the whole block sees one result.

    ```mlir
    %x = symtile.load %data[%at] if %mask
        : (!symtile.ptr<f32, symmetric>, tensor<64xi32>, tensor<64xi1>)
        -> tensor<64xf32>
    ```
  }];
  let arguments = (ins Symtile_Pointer:$base, Offsets:$offsets,
                       Optional<Mask>:$mask, UnitAttr:$isVolatile);
  let results = (outs Numbers:$result);
}

def StoreOp : Symtile_AccessOp<"store", "`,` $value (`word` $word^)?",
                               [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes this rank's memory";
  let description = [{
    `word` is as in `symtile.put`.

    ```mlir
    symtile.store %data[%at], %values
        : (!symtile.ptr<f32, symmetric>, tensor<64xi32>, tensor<64xf32>) -> ()
    ```
  }];
  let arguments = (ins Symtile_Pointer:$base, Offsets:$offsets, Numbers:$value,
                       Optional<Mask>:$mask, OptionalAttr<I32Attr>:$word);
}

def AtomicOp : Symtile_Op<"atomic", [AccessOpInterface,
                                     AttrSizedOperandSegments]> {
  let summary = "Updates words atomically, here or on a peer";
  let description = [{
    Returns the old values; zero where masked off. Words have 16, 32 or 64 bits.
    `min` and `max` are signed, or ignore a NaN. `cas` stores the value where the
    word's bits equal those of `compare`. Release and acquire hold for the whole
    block. With a peer, the base is symmetric and the scope is `system`.

    ```mlir
    %old = symtile.atomic add acq_rel system %ready[%n], %one on %peer
        : (!symtile.ptr<i64, symmetric>, i32, i64, i32) -> i64
    ```
  }];
  let arguments = (ins Symtile_Pointer:$base, Offsets:$offsets, Numbers:$value,
                       Optional<Numbers>:$compare, Optional<Peers>:$peer,
                       Optional<Mask>:$mask, Symtile_AtomicKind:$kind,
                       Symtile_Ordering:$ordering, Symtile_Scope:$scope);
  let results = (outs Numbers:$result);
  let assemblyFormat = [{
    $kind $ordering $scope $base `[` $offsets `]` `,` $value
    (`compare` $compare^)? (`on` $peer^)? (`if` $mask^)?
  }] # signature;
  let hasVerifier = 1;
}

def SyncThreadsOp : Symtile_Op<"sync_threads"> {
  let summary = "Orders the block's earlier accesses before its later ones";
  let description = [{
    The compiler places these between accesses through one argument. A kernel
    needs its own only where two arguments overlap.

    ```mlir
    symtile.sync_threads
    ```
  }];
  let assemblyFormat = "attr-dict";
}
