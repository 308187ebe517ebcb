# The toolchain for AArch64 Linux on x86-64. scripts/aarch64.sh installs it, and sets the two variables.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(tools $ENV{TWINRUN_CROSS_TOOLS})
set(libraries $ENV{TWINRUN_CROSS_LIBRARIES})

set(CMAKE_C_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/aarch64-conda-linux-gnu-g++)
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${libraries}/include)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${libraries}/lib -Wl,-rpath,${libraries}/lib -Wl,-rpath-link,${libraries}/lib")
endforeach()

set(CMAKE_FIND_ROOT_PATH ${libraries} ${tools}/aarch64-conda-linux-gnu/sysroot)
foreach(kind LIBRARY INCLUDE PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
