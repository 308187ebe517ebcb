find_package(GTest CONFIG REQUIRED)

# Nothing here is hot, and GoogleTest's macros take far longer to optimize than to run.
add_compile_options(-O0)

add_executable(twinrun-classify ${PROJECT_SOURCE_DIR}/examples/classify.cpp)
target_link_libraries(twinrun-classify PRIVATE twinrun::twinrun)

add_executable(twinrun-build-graph ${PROJECT_SOURCE_DIR}/examples/build_graph.cpp)
target_link_libraries(twinrun-build-graph PRIVATE twinrun::twinrun)

add_executable(twinrun-generate ${PROJECT_SOURCE_DIR}/examples/generate.cpp)
target_link_libraries(twinrun-generate PRIVATE twinrun::twinrun)

add_library(twinrun_test_support STATIC support/text_models.cpp)
target_include_directories(twinrun_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(twinrun_test_support PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(twinrun_test_support PRIVATE ONNX::onnx protobuf::libprotobuf twinrun_abseil_settings)

# A program of their own, so that the tests of the public API can reach nothing else.
file(GLOB api_tests CONFIGURE_DEPENDS api/*.cpp)
add_executable(twinrun-api-tests ${api_tests})
target_link_libraries(twinrun-api-tests PRIVATE twinrun_test_support twinrun::twinrun GTest::gmock_main)
target_compile_definitions(twinrun-api-tests PRIVATE TWINRUN_DIGITS="${PROJECT_SOURCE_DIR}/models/digits/model.onnx")
twinrun_compile_in_units(twinrun-api-tests)

file(GLOB runtime_tests CONFIGURE_DEPENDS runtime/*.cpp)
add_executable(twinrun-tests ${runtime_tests})
target_link_libraries(twinrun-tests PRIVATE twinrun_test_support twinrun_bench twinrun_tune GTest::gmock_main)
twinrun_compile_in_units(twinrun-tests)

add_executable(twinrun-faulty support/faulty_main.cpp)
target_link_libraries(twinrun-faulty PRIVATE twinrun_cli)

add_subdirectory(fuzzers)

twinrun_add_plugin(example examples/plugin test_plugins)
twinrun_add_plugin(mock tests/plugins/mock test_plugins)

# It is linked to the real library, as a user's program is.
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
file(GLOB client_tests CONFIGURE_DEPENDS libonnxruntime/*.cpp)
add_executable(twinrun-onnxruntime-client ${client_tests})
target_include_directories(twinrun-onnxruntime-client SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(twinrun-onnxruntime-client PRIVATE ${ONNXRUNTIME_LIBRARY} ONNX::onnx protobuf::libprotobuf
                      twinrun_abseil_settings GTest::gmock_main)
target_link_options(twinrun-onnxruntime-client PRIVATE LINKER:--enable-new-dtags)
twinrun_compile_in_units(twinrun-onnxruntime-client)

add_executable(twinrun-onnxruntime-example ${PROJECT_SOURCE_DIR}/examples/onnxruntime_client.cpp)
target_include_directories(twinrun-onnxruntime-example SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(twinrun-onnxruntime-example PRIVATE ${ONNXRUNTIME_LIBRARY})
