# Everything that ./dev needs to build, test and lint.
name: twinrun
channels:
  - conda-forge
dependencies:
  - gxx=15.3.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - onednn=3.13.4=omp*
  - openblas=0.3.34=openmp*
  # LLVM's OpenMP runtime serves oneDNN, OpenBLAS and Twinrun alike: GNU's hangs after fork.
  - llvm-openmp
  - _openmp_mutex=*=*_llvm
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - libhwy=1.4.0
  - spdlog=1.17.0
  - fmt=12.1.0
  - cli11=2.7.2
  - nlohmann_json=3.12.0
  - re2=2025.11.05
  - leptonica=1.87.0
  - miniz=3.1.1
  # Plug-ins. PoCL is an OpenCL device for machines without a GPU; of ONNX Runtime, the build needs only the header.
  - clblast=1.5.2
  - ocl-icd=2.3.4
  - pocl-cpu=7.1
  - onnxruntime-cpp=1.24.2=*cpu*
  # The Python package, and the bundling of libraries into it and into the C++ archive.
  - nanobind=2.12.0
  - scikit-build-core=1.1.1
  - patchelf=0.19.2
  - py-lief=0.17.6
  - pip
  # Operator benchmarks.
  - benchmark=1.9.5
  - eigen=5.0.1
  # Tests. The onnx package brings the standard's conformance cases; onnxruntime is a second opinion.
  - gtest=1.17.0
  - gmock=1.17.0
  - python=3.11
  - onnx=1.22.0
  - onnxruntime=1.26.*=*cpu*
  - numpy=2
  - pillow
  - scikit-learn
  - pytest=9.1.1
  - pytest-xdist
  # Lint.
  - clang-tools=22.1.0
  - ruff=0.16.9
  - mypy=1.20.0
