pybind11_add_module(_runtime MODULE NO_EXTRAS
  Arguments.cpp
  Arrays.cpp
  Current.cpp
  Errors.cpp
  Launcher.cpp
  Module.cpp
  Worlds.cpp)
target_link_libraries(_runtime PRIVATE symtile-runtime)
# Higher levels double the time to compile, and launches get no faster.
target_compile_options(_runtime PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(_runtime PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${SYMTILE_PACKAGE_DIR})
