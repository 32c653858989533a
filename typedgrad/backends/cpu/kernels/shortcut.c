/* The usual cases of `elementwise`, `launch` and `allocate`, without running any Python.
 *
 * It needs neither Python.h nor Python's library, which many machines lack: it is told where the few
 * functions of CPython that it calls lie, and where the slots of an Array and of its parts do.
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
  F(void, PyErr_Clear, void) \
  F(Object *, PySequence_Tuple, Object *) \
  F(Object *, PyTuple_New, Size) \
  F(Object *, PyTuple_GetItem, Object *, Size) \
  F(int, PyTuple_SetItem, Object *, Size, Object *) \
  F(Size, PyTuple_Size, Object *) \
  F(Object *, PyDict_GetItem, Object *, Object *) \
  F(int, PyDict_SetItem, Object *, Object *, Object *) \
  F(Object *, PyObject_GetItem, Object *, Object *) \
  F(Object *, PyObject_GetAttr, Object *, Object *) \
  F(int, PyObject_SetAttr, Object *, Object *, Object *) \
  F(Size, PyObject_Size, Object *) \
  F(int, PyObject_GetBuffer, Object *, void *, int) \
  F(void, PyBuffer_Release, void *) \
  F(Object *, PyList_GetItem, Object *, Size) \
  F(int, PyList_SetItem, Object *, Size, Object *) \
  F(int, PyList_SetSlice, Object *, Size, Size, Object *) \
  F(int, PyList_Append, Object *, Object *) \
  F(Object *, PyLong_FromSsize_t, Size) \
  F(Object *, PyLong_FromVoidPtr, void *) \
  F(Size, PyLong_AsSsize_t, Object *) \
  F(double, PyFloat_AsDouble, Object *) \
  F(Object *, PyByteArray_FromStringAndSize, const char *, Size) \
  F(char *, PyByteArray_AsString, Object *) \
  F(char *, PyBytes_AsString, Object *) \
  F(Size, PyBytes_Size, Object *) \
  F(Object *, PyCFunction_NewEx, void *, Object *, Object *) \
  F(Object *, PyInstanceMethod_New, Object *) \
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
enum {
  PLANS, PLAN_ANEW, LAUNCH, ALLOCATE, TICK, LATEST_WRITE, OBSERVED,
  ARRAY_TYPE, STORAGE_TYPE, LENT_TYPE, KERNEL_TYPE, BYTES_TYPE,
  BLOCKS, IDLE, ASKED, CLOCK, SWEEP, SWEEP_PERIOD, LENT, SMALL, NONE, ZERO, PLACES
};
enum { KERNEL, NUMBERS, WIDTHS, RESULTS, IS_BRIEF };
enum { LAYOUT, STORAGE, OFFSET, BUFFER, MEMORY, VERSION, BOUNDS, NBYTES, SIZE };

static u8 places[SIZE + 1];

#define GIVEN(name) PyTuple_GetItem(given, name)
#define SLOT(x, name) ((Object **)(x))[places[name]]

static Object *held(Object *x) { return Py_IncRef(x), x; }

static void replace(Object **slot, Object *value) {
  Object *old = *slot;
  *slot = value;
  Py_DecRef(old);
}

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

/* It takes over both references, either of which may be NULL after an error. */
static Object *array_on(Object *given, int type, Object *layout, Object *address, Object *memory) {
  Object *storage = address && memory ? PyType_GenericAlloc(GIVEN(type), 0) : NULL;
  if (!storage) return Py_DecRef(memory), Py_DecRef(address), NULL;
  SLOT(storage, MEMORY) = memory, SLOT(storage, BUFFER) = address;
  SLOT(storage, VERSION) = held(GIVEN(ZERO)), SLOT(storage, BOUNDS) = held(GIVEN(NONE));
  Object *x = PyType_GenericAlloc(GIVEN(ARRAY_TYPE), 0);
  if (!x) return Py_DecRef(storage), NULL;
  SLOT(x, STORAGE) = storage, SLOT(x, LAYOUT) = held(layout), SLOT(x, OFFSET) = held(GIVEN(ZERO));
  return x;
}

static int add_to_lent(Object *given, Size bytes) {
  Object *before = PyObject_GetAttr(GIVEN(BLOCKS), GIVEN(LENT));
  Object *after = before ? PyLong_FromSsize_t(PyLong_AsSsize_t(before) + bytes) : NULL;
  const int done = after && !PyObject_SetAttr(GIVEN(BLOCKS), GIVEN(LENT), after);
  return Py_DecRef(before), Py_DecRef(after), done;
}

/* As `_Blocks.take` does when a block is idle. */
static Object *lent_array(Object *given, Object *layout, Object *size, Object *idle) {
  const Size last = PyObject_Size(idle) - 1;
  Object *block = held(PyList_GetItem(idle, last)), *x = NULL, *now = NULL;
  if (!PyList_SetSlice(idle, last, last + 1, NULL) && add_to_lent(given, PyLong_AsSsize_t(size)))
    x = array_on(given, LENT_TYPE, layout, held(PyTuple_GetItem(block, 0)),
                 held(PyTuple_GetItem(block, 1)));
  Py_DecRef(block);
  if (x) now = PyObject_Vectorcall(GIVEN(CLOCK), NULL, 0, NULL);
  Object *done = now && !PyDict_SetItem(GIVEN(ASKED), size, now) ? held(now) : NULL;
  if (done && PyLong_AsSsize_t(now) % PyLong_AsSsize_t(GIVEN(SWEEP_PERIOD)) == 0)
    Py_DecRef(done), done = PyObject_CallOneArg(GIVEN(SWEEP), now);
  Py_DecRef(now), Py_DecRef(done);
  return done ? x : (Py_DecRef(x), NULL);
}

/* `storage.allocate`. */
static Object *allocate(Object *given, Object *layout) {
  const Size bytes = PyLong_AsSsize_t(SLOT(layout, NBYTES));
  if (bytes <= 0) /* Or too many for a word. */
    return PyErr_Clear(), PyObject_CallOneArg(GIVEN(ALLOCATE), layout);
  if (bytes <= PyLong_AsSsize_t(GIVEN(SMALL))) {
    Object *memory = PyByteArray_FromStringAndSize(NULL, bytes);
    Object *address = memory ? PyLong_FromVoidPtr(PyByteArray_AsString(memory)) : NULL;
    return array_on(given, STORAGE_TYPE, layout, address, memory);
  }
  const Size step = ((Size)1 << max(60 - __builtin_clzll(bytes), 0)) - 1;
  Object *size = PyLong_FromSsize_t((bytes + step) & ~step);
  if (!size) return NULL;
  Object *idle = held(PyDict_GetItem(GIVEN(IDLE), size));
  Object *x = idle && PyObject_Size(idle) ? lent_array(given, layout, size, idle)
                                          : PyObject_CallOneArg(GIVEN(ALLOCATE), layout);
  return Py_DecRef(size), Py_DecRef(idle), x;
}

/* The finaliser of lent storage. */
static Object *give_back(Object *given, Object *storage) {
  Object *memory = SLOT(storage, MEMORY);
  if (!memory) return held(GIVEN(NONE));
  Object *block = PyTuple_New(2), *size = block ? PyLong_FromSsize_t(PyObject_Size(memory)) : NULL;
  Object *idle = size ? PyObject_GetItem(GIVEN(IDLE), size) : NULL;
  const int done = idle && !PyTuple_SetItem(block, 0, held(SLOT(storage, BUFFER))) &&
                   !PyTuple_SetItem(block, 1, held(memory)) && !PyList_Append(idle, block) &&
                   add_to_lent(given, -PyObject_Size(memory));
  Py_DecRef(block), Py_DecRef(size), Py_DecRef(idle);
  return done ? held(GIVEN(NONE)) : NULL;
}

static Object *allocate_results(Object *given, Object *plan) {
  Object *layouts = PyTuple_GetItem(plan, RESULTS), *results = PyTuple_New(PyTuple_Size(layouts));
  for (Size i = 0; results && i < PyTuple_Size(layouts); i++) {
    Object *y = allocate(given, PyTuple_GetItem(layouts, i));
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
static int walk(Object *plan, Object *const *operands, Size count, Object *results) {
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
  const int brief = PyLong_AsSsize_t(PyTuple_GetItem(plan, IS_BRIEF));
  void *thread = brief ? NULL : PyEval_SaveThread();
  kernel(block);
  if (thread) PyEval_RestoreThread(thread);
  return 1;
}

/* `Storage.mark_written`. */
static int mark_written(Object *given, Object *targets) {
  for (Size i = 0; i < PyTuple_Size(targets); i++) {
    Object *storage = SLOT(PyTuple_GetItem(targets, i), STORAGE);
    replace(&SLOT(storage, BOUNDS), held(GIVEN(NONE)));
    if (PyLong_AsSsize_t(SLOT(storage, VERSION)) < 0) continue; /* It is UNSEEN. */
    Object *now = PyObject_Vectorcall(GIVEN(TICK), NULL, 0, NULL);
    if (!now) return 0;
    replace(&SLOT(storage, VERSION), now);
    PyList_SetItem(GIVEN(LATEST_WRITE), 0, held(now));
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
  if (results && !(walk(plan, values, count, results) && mark_written(given, targets)))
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

/* `Launcher.launch`, while nobody observes. */
static Object *launch(Object *given, Object *const *arguments, Size count) {
  enum { MOST_WORDS = 4096 };
  int usable = count >= 2 && !PyObject_Size(GIVEN(OBSERVED)) &&
               PyType_IsSubtype(type_of(arguments[0]), GIVEN(KERNEL_TYPE)) &&
               PyType_IsSubtype(type_of(arguments[1]), GIVEN(BYTES_TYPE));
  for (Size i = 2; usable && i < count; i++)
    usable = arguments[i] == GIVEN(NONE) ||
             (type_of(arguments[i]) == GIVEN(ARRAY_TYPE) &&
              PyType_IsSubtype(type_of(SLOT(arguments[i], STORAGE)), GIVEN(STORAGE_TYPE)));
  Size used = usable ? PyBytes_Size(arguments[1]) / 8 : 0;
  if (!usable || used + count > MOST_WORDS)
    return PyObject_Vectorcall(GIVEN(LAUNCH), arguments, count, NULL);
  i64 block[used + count];
  memcpy(block, PyBytes_AsString(arguments[1]), 8 * used);
  for (Size i = 2; i < count; i++) {
    Object *x = arguments[i], *layout = x == GIVEN(NONE) ? NULL : SLOT(x, LAYOUT);
    const Size size = layout ? max(PyLong_AsSsize_t(SLOT(layout, SIZE)), 1) : 1;
    block[used++] = layout ? address_of(x, PyLong_AsSsize_t(SLOT(layout, NBYTES)) / size) : 0;
  }
  void *view[16]; /* A Py_buffer, which begins with the address of the function pointer. */
  if (PyErr_Occurred() || PyObject_GetBuffer(arguments[0], view, 0)) return NULL;
  void (*kernel)(const i64 *) = *(void **)view[0];
  PyBuffer_Release(view);
  void *thread = PyEval_SaveThread();
  kernel(block);
  PyEval_RestoreThread(thread);
  return held(GIVEN(NONE));
}

/* A tuple of the functions in `methods`. The last is to be put on a class. */
EXPORT Object *make_functions(Object *given) {
  enum { METH_KEYWORDS = 0x2, METH_O = 0x8, METH_FASTCALL = 0x80, COUNT = 4 };
  static struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
  } methods[COUNT] = {
      {"elementwise", (void *)elementwise, METH_FASTCALL | METH_KEYWORDS, NULL},
      {"launch", (void *)launch, METH_FASTCALL, NULL},
      {"allocate", (void *)allocate, METH_O, NULL},
      {"give_back", (void *)give_back, METH_O, NULL},
  };
  memcpy(places, PyBytes_AsString(GIVEN(PLACES)), sizeof places);
  Object *functions = PyTuple_New(COUNT);
  for (Size i = 0; functions && i < COUNT; i++) {
    Object *made = PyCFunction_NewEx(&methods[i], given, NULL);
    Object *function = made && i == COUNT - 1 ? PyInstanceMethod_New(made) : held(made);
    Py_DecRef(made);
    if (!function) return Py_DecRef(functions), NULL;
    PyTuple_SetItem(functions, i, function);
  }
  return functions;
}
