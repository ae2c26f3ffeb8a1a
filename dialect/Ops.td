//===- Ops.td - Every op of the dialect --------------------*- tablegen -*-===//

#ifndef SYMTILE_OPS_TD
#define SYMTILE_OPS_TD

include "dialect/Dialect.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class ScalarOrTile<Type element, string what>
    : AnyTypeOf<[element, StaticShapeTensorOf<[element]>],
                what # " or a tile of them">;

def Number : AnyTypeOf<[AnySignlessInteger, AnyFloat]>;
def Tile : StaticShapeTensorOf<[Number]>;
def Numbers : ScalarOrTile<Number, "a number">;
def Integers : ScalarOrTile<AnySignlessInteger, "an integer">;
def Offset : AnyTypeOf<[I32, I64]>;
def Offsets : ScalarOrTile<Offset, "an i32 or i64">;
def Mask : ScalarOrTile<I1, "an i1">;
def Peers : ScalarOrTile<I32, "an i32">;
def Axis : ConfinedAttr<I32Attr, [IntNonNegative]>;

def AccessOpInterface : OpInterface<"AccessOpInterface"> {
  let cppNamespace = "::symtile";
  let description = "An op that touches `base[offsets]` where `mask` is set.";
  let methods = [
    InterfaceMethod<"", "::mlir::TypedValue<::symtile::PointerType>", "getBase">,
    InterfaceMethod<"", "::mlir::Value", "getOffsets">,
    InterfaceMethod<"Null if there is none.", "::mlir::Value", "getMask">,
  ];
}

class Symtile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Symtile_Dialect, mnemonic, traits> {
  string signature = " attr-dict `:` functional-type(operands, results)";
}

class Symtile_AccessOp<string mnemonic, string operands,
                       list<Trait> traits = []>
    : Symtile_Op<mnemonic, !listconcat([AccessOpInterface], traits)> {
  let assemblyFormat =
      "$base `[` $offsets `]` " # operands # " (`if` $mask^)?" # signature;
  let hasVerifier = 1;
}

include "dialect/TileOps.td"
include "dialect/MemoryOps.td"
include "dialect/CommunicationOps.td"
include "dialect/MatrixOps.td"
include "dialect/LoweredOps.td"

#endif // SYMTILE_OPS_TD
