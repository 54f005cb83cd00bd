cmake_minimum_required(VERSION 3.18)
project(opgraph CXX)

option(OPGRAPH_ML "Add the machine-learning operators" OFF)
option(OPGRAPH_BUILD_TESTS "Build the C++ tests" OFF)
option(OPGRAPH_WERROR "Treat warnings as errors" OFF)
set(OPGRAPH_NAMESPACE opgraph CACHE STRING "The C++ namespace, for those who link statically")

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_package(Protobuf REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter Development.Module)

if(OPGRAPH_ML)
  configure_file(schema/graph-ml.proto graph.proto COPYONLY)
else()
  configure_file(schema/graph.proto graph.proto COPYONLY)
endif()
add_custom_command(
  OUTPUT graph.pb.cc graph.pb.h graph_pb2.py
  COMMAND protobuf::protoc --cpp_out=. --python_out=. graph.proto
  DEPENDS ${PROJECT_BINARY_DIR}/graph.proto)

add_library(objects OBJECT cpp/evaluate.cc graph.pb.cc)
target_include_directories(objects SYSTEM PRIVATE ${PROJECT_BINARY_DIR})
target_compile_definitions(objects PUBLIC
  OPGRAPH_NAMESPACE=${OPGRAPH_NAMESPACE} OPGRAPH_ML=$<BOOL:${OPGRAPH_ML}>)
target_compile_options(objects PUBLIC -Wall $<$<BOOL:${OPGRAPH_WERROR}>:-Werror>)
target_link_libraries(objects PUBLIC protobuf::libprotobuf-lite)

Python3_add_library(_core MODULE cpp/module.cc)
target_compile_definitions(_core PRIVATE OPGRAPH_BUILD_TYPE="$<CONFIG>")
target_link_libraries(_core PRIVATE objects)

if(OPGRAPH_BUILD_TESTS)
  add_library(opgraph SHARED)
  target_link_libraries(opgraph PUBLIC objects)

  # Its run path has libprotobuf's folder alone: only the loader's path leads it to libopgraph.
  add_executable(opgraph_tests cpp/evaluate_test.cc)
  target_link_libraries(opgraph_tests PRIVATE opgraph)
  set_target_properties(opgraph_tests PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
endif()
