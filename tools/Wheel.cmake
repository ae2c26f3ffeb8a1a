# Included after project() when pip builds a wheel: keeps the build's products out of the
# checkout, and installs them beside the Python sources.
set(SYMTILE_PACKAGE_DIR "${CMAKE_BINARY_DIR}/package" CACHE PATH "")
install(DIRECTORY "${SYMTILE_PACKAGE_DIR}/" DESTINATION symtile USE_SOURCE_PERMISSIONS)
