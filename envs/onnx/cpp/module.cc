#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdexcept>

#include "evaluate.h"

namespace {

PyObject* Evaluate(PyObject*, PyObject* arguments) {
  const char* bytes;
  Py_ssize_t size;
  double value;
  if (!PyArg_ParseTuple(arguments, "y#d", &bytes, &size, &value)) return nullptr;
  try {
    return PyFloat_FromDouble(OPGRAPH_NAMESPACE::Evaluate(std::string(bytes, size), value));
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
    return nullptr;
  }
}

PyObject* Operators(PyObject*, PyObject*) {
  std::string names;
  for (const std::string& name : OPGRAPH_NAMESPACE::Operators()) names += name + " ";
  return PyUnicode_FromString(names.c_str());
}

PyObject* BuildType(PyObject*, PyObject*) { return PyUnicode_FromString(OPGRAPH_BUILD_TYPE); }

PyMethodDef methods[] = {
    {"evaluate", Evaluate, METH_VARARGS, "Passes a number through a serialized graph."},
    {"operators", Operators, METH_NOARGS, "The operators' names, separated by spaces."},
    {"build_type", BuildType, METH_NOARGS, "Debug or Release."},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_core", nullptr, -1, methods};

}  // namespace

PyMODINIT_FUNC PyInit__core() { return PyModule_Create(&definition); }
