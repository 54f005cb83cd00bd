cmake_minimum_required(VERSION 3.21)
project(oar CXX)
enable_testing()

add_executable(kernel_test kernels/kernel_test.cc)
target_compile_features(kernel_test PRIVATE cxx_std_11)
foreach(kernel dot relu)
  add_test(NAME kernel_${kernel} COMMAND kernel_test ${kernel})
endforeach()

# These import the installed wheel, never the sources in python/.
foreach(name concat large_concat large_save_load legacy_format long_haul warm_up)
  add_test(NAME test_${name}
           COMMAND ${PYTHON_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/tests/test_oar.py Oar.test_${name})
endforeach()
set_tests_properties(test_long_haul PROPERTIES LABELS RUN_TYPE=NIGHTLY)
