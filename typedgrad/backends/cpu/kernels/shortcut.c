/* `Backend.elementwise` for calls that Python has planned before, without running any Python.
 *
 * It needs neither Python.h nor Python's library, which many machines lack: it is told where the few
 * functions of CPython that it calls lie, and where the slots of an Array and of its storage do.
 */
#include "base.h"

typedef struct Object Object;
typedef __INTPTR_TYPE__ Size;

#define CPYTHON(F) \
  F(Object *, PyObject_CallOneArg, Object *, Object *) \
  F(Object *, PyObject_Vectorcall, Object *, Object *const *, __SIZE_TYPE__, Object *) \
  F(Object *, PyObject_Type, Object *) \
  F(Object *, PyType_GenericAlloc, Object *, Size) \
  F(int, PyType_IsSubtype, Object *, Object *) \
  F(Object *, PyErr_Occurred, void) \
  F(Object *, PySequence_Tuple, Object *) \
  F(Object *, PyTuple_New, Size) \
  F(Object *, PyTuple_GetItem, Object *, Size) \
  F(int, PyTuple_SetItem, Object *, Size, Object *) \
  F(Size, PyTuple_Size, Object *) \
  F(Object *, PyDict_GetItem, Object *, Object *) \
  F(Object *, PyLong_FromVoidPtr, void *) \
  F(Size, PyLong_AsSsize_t, Object *) \
  F(double, PyFloat_AsDouble, Object *) \
  F(Object *, PyByteArray_FromStringAndSize, const char *, Size) \
  F(char *, PyByteArray_AsString, Object *) \
  F(char *, PyBytes_AsString, Object *) \
  F(Size, PyBytes_Size, Object *) \
  F(Object *, PyCFunction_NewEx, void *, Object *, Object *) \
  F(void, Py_IncRef, Object *) \
  F(void, Py_DecRef, Object *) \
  F(void *, PyEval_SaveThread, void) \
  F(void, PyEval_RestoreThread, void *)

#define POINTER(Result, name, ...) static Result (*name)(__VA_ARGS__);
#define NAME(Result, name, ...) #name " "
#define SET(Result, name, ...) name = *addresses++;

CPYTHON(POINTER)
EXPORT const char cpython_names[] = CPYTHON(NAME);
EXPORT void set_cpython(void *const *addresses) { CPYTHON(SET) }

/* The items of the two tuples that shortcut.py makes, and the slots whose places it gives. */
enum { PLANS, PLAN_ANEW, ALLOCATE, MARK_WRITTEN, ARRAY_TYPE, STORAGE_TYPE, NONE, ZERO, PLACES };
enum { KERNEL, NUMBERS, WIDTHS, RESULTS, SMALL_BYTES };
enum { LAYOUT, STORAGE, OFFSET, BUFFER, MEMORY, VERSION, BOUNDS };

static u8 places[BOUNDS + 1];

#define GIVEN(name) PyTuple_GetItem(given, name)
#define SLOT(x, name) ((Object **)(x))[places[name]]

static Object *held(Object *x) { return Py_IncRef(x), x; }

static Object *type_of(Object *x) {
  Object *type = PyObject_Type(x);
  return Py_DecRef(type), type;
}

/* The formula, the dtype, and the layout of each operand and target. A scalar has None. `*usable`
 * becomes 0 if some storage is not the host's, as that from a dry run. */
static Object *key_of(Object *given, Object *const *arguments, Object *const *values, Size count,
                      int *usable) {
  Object *key = PyTuple_New(2 + count), *array = GIVEN(ARRAY_TYPE), *host = GIVEN(STORAGE_TYPE);
  for (Size i = -2; key && i < count; i++) {
    Object *item = i < 0 ? arguments[2 * i + 4] : NULL;
    if (i >= 0 && type_of(values[i]) == array) {
      item = SLOT(values[i], LAYOUT);
      *usable &= PyType_IsSubtype(type_of(SLOT(values[i], STORAGE)), host);
    }
    PyTuple_SetItem(key, 2 + i, held(item ? item : GIVEN(NONE)));
  }
  return key;
}

/* As `storage.allocate` makes a small array. */
static Object *small_array(Object *given, Object *layout, Size bytes) {
  Object *memory = PyByteArray_FromStringAndSize(NULL, bytes);
  Object *address = memory ? PyLong_FromVoidPtr(PyByteArray_AsString(memory)) : NULL;
  Object *storage = address ? PyType_GenericAlloc(GIVEN(STORAGE_TYPE), 0) : NULL;
  Object *x = storage ? PyType_GenericAlloc(GIVEN(ARRAY_TYPE), 0) : NULL;
  if (!x) return Py_DecRef(memory), Py_DecRef(address), Py_DecRef(storage), NULL;
  SLOT(storage, MEMORY) = memory, SLOT(storage, BUFFER) = address;
  SLOT(storage, VERSION) = held(GIVEN(ZERO)), SLOT(storage, BOUNDS) = held(GIVEN(NONE));
  SLOT(x, STORAGE) = storage, SLOT(x, LAYOUT) = held(layout), SLOT(x, OFFSET) = held(GIVEN(ZERO));
  return x;
}

static Object *allocate_results(Object *given, Object *plan) {
  Object *layouts = PyTuple_GetItem(plan, RESULTS), *results = PyTuple_New(PyTuple_Size(layouts));
  const Size bytes = PyLong_AsSsize_t(PyTuple_GetItem(plan, SMALL_BYTES));
  for (Size i = 0; results && i < PyTuple_Size(layouts); i++) {
    Object *layout = PyTuple_GetItem(layouts, i);
    Object *y = bytes ? small_array(given, layout, bytes)
                      : PyObject_CallOneArg(GIVEN(ALLOCATE), layout);
    if (!y) return Py_DecRef(results), NULL;
    PyTuple_SetItem(results, i, y);
  }
  return results;
}

static i64 address_of(Object *x, i64 width) {
  const i64 buffer = PyLong_AsSsize_t(SLOT(SLOT(x, STORAGE), BUFFER));
  return buffer + PyLong_AsSsize_t(SLOT(x, OFFSET)) * width;
}

/* Packs the block as `Launcher.launch` does. A width of 0 marks a scalar. */
static int launch(Object *given, Object *plan, Object *const *operands, Size count,
                  Object *results) {
  Object *numbers = PyTuple_GetItem(plan, NUMBERS);
  const char *widths = PyBytes_AsString(PyTuple_GetItem(plan, WIDTHS));
  const Size total = count + PyTuple_Size(results);
  Size used = PyBytes_Size(numbers) / 8;
  Word block[used + total];
  memcpy(block, PyBytes_AsString(numbers), 8 * used);
  for (Size i = 0; i < count; i++)
    if (!widths[i] && (block[used++].real = PyFloat_AsDouble(operands[i]), PyErr_Occurred()))
      return 0;
  for (Size i = 0; i < total; i++) {
    Object *x = i < count ? operands[i] : PyTuple_GetItem(results, i - count);
    if (widths[i]) block[used++].integer = address_of(x, widths[i]);
  }
  if (PyErr_Occurred()) return 0;
  void (*kernel)(const Word *) = (void *)PyLong_AsSsize_t(PyTuple_GetItem(plan, KERNEL));
  const int brief = PyTuple_GetItem(plan, SMALL_BYTES) != GIVEN(ZERO);
  void *thread = brief ? NULL : PyEval_SaveThread();
  kernel(block);
  if (thread) PyEval_RestoreThread(thread);
  return 1;
}

static int mark_written(Object *given, Object *targets) {
  for (Size i = 0; i < PyTuple_Size(targets); i++) {
    Object *storage = SLOT(PyTuple_GetItem(targets, i), STORAGE);
    Object *done = PyObject_CallOneArg(GIVEN(MARK_WRITTEN), storage);
    if (!done) return 0;
    Py_DecRef(done);
  }
  return 1;
}

static Object *run(Object *given, Object *const *arguments, Object *operands, Object *targets) {
  const Size count = PyTuple_Size(operands), written = PyTuple_Size(targets);
  Object *values[count + written + 1];
  for (Size i = 0; i < count + written; i++)
    values[i] = i < count ? PyTuple_GetItem(operands, i) : PyTuple_GetItem(targets, i - count);
  int usable = 1;
  Object *key = key_of(given, arguments, values, count + written, &usable);
  if (!key) return NULL;
  Object *plan = usable ? held(PyDict_GetItem(GIVEN(PLANS), key)) : NULL;
  Py_DecRef(key);
  if (!plan) {
    Object *const all[] = {arguments[0], operands, arguments[2], targets};
    return PyObject_Vectorcall(GIVEN(PLAN_ANEW), all, 4, NULL);
  }
  Object *results = written ? held(targets) : allocate_results(given, plan);
  if (results && !(launch(given, plan, values, count, results) && mark_written(given, targets)))
    Py_DecRef(results), results = NULL;
  Py_DecRef(plan);
  return results;
}

static Object *elementwise(Object *given, Object *const *arguments, Size count, Object *keywords) {
  if (keywords || count < 3 || count > 4)
    return PyObject_Vectorcall(GIVEN(PLAN_ANEW), arguments, count, keywords);
  Object *operands = PySequence_Tuple(arguments[1]);
  Object *targets = !operands ? NULL : count == 4 ? PySequence_Tuple(arguments[3]) : PyTuple_New(0);
  Object *results = targets ? run(given, arguments, operands, targets) : NULL;
  Py_DecRef(operands), Py_DecRef(targets);
  return results;
}

EXPORT Object *make_elementwise(Object *given) {
  enum { METH_KEYWORDS = 0x2, METH_FASTCALL = 0x80 };
  static struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
  } method = {"elementwise", (void *)elementwise, METH_FASTCALL | METH_KEYWORDS, NULL};
  memcpy(places, PyBytes_AsString(GIVEN(PLACES)), sizeof places);
  return PyCFunction_NewEx(&method, given, NULL);
}
