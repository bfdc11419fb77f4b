AC_PREREQ([2.69])
AC_INIT([moe-sched], [0.2.0])
AC_CONFIG_SRCDIR([include/moe_sched.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl The ops' plain loops count on the vectorizer, which -O2 barely runs.
dnl To describe variables as well would treble the kernels' compile time.
: ${CFLAGS="-O3 -g1"}
: ${CXXFLAGS="-O2 -g1"}
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_AWK
AC_PROG_LN_S
AC_CANONICAL_HOST
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])
AC_SEARCH_LIBS([exp], [m])
AC_SEARCH_LIBS([dladdr], [dl])
AC_SEARCH_LIBS([sem_init], [pthread])

dnl The StarPU that ./bootstrap builds is the project's own, and is installed with it.
PKG_PROG_PKG_CONFIG
own_starpu=$(cd "$srcdir" && pwd)/.deps/starpu
AS_IF([test -f "$own_starpu/recipe"],
      [export PKG_CONFIG_PATH="$own_starpu/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"])
AM_CONDITIONAL([OWN_STARPU], [test -f "$own_starpu/recipe"])
PKG_CHECK_MODULES([STARPU], [starpu-1.4], [],
                  [AC_MSG_ERROR([StarPU 1.4 was not found; ./bootstrap builds it])])
PKG_CHECK_VAR([STARPU_LIBDIR], [starpu-1.4], [libdir])
AC_ARG_WITH([mpi], [AS_HELP_STRING([--without-mpi], [leave out runs on several ranks])])
have_mpi=0
AS_IF([test "$with_mpi" != no], [
    for package in mpi-c ompi-c mpich; do
        PKG_CHECK_EXISTS([starpumpi-1.4 $package], [have_mpi=1; break])
    done])
AS_IF([test "$with_mpi:$have_mpi" = yes:0], [AC_MSG_ERROR([MPI was asked for, but is not usable])])
AS_IF([test $have_mpi = 1], [
    STARPU_CFLAGS=$($PKG_CONFIG --cflags starpumpi-1.4 $package)
    STARPU_LIBS=$($PKG_CONFIG --libs starpumpi-1.4 $package)])
AC_DEFINE_UNQUOTED([MOE_WITH_MPI], [$have_mpi], [1 if runs on several ranks are built])
AM_CONDITIONAL([MPI], [test $have_mpi = 1])
dnl starpu.h pulls in CUDA's headers, which are not free of warnings.
STARPU_CFLAGS=$(echo " $STARPU_CFLAGS" | sed 's/ -I/ -isystem /g')

AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda], [leave out the GPU code, even if nvcc exists])])
AC_ARG_VAR([NVCC], [the CUDA compiler, of CUDA 12 or later])
AC_ARG_VAR([NVCCFLAGS], [its flags])
AC_ARG_VAR([CUDA_ARCHS], [compute capabilities to compile for, or all; the default is native])
have_cuda=0
AS_IF([test "$with_cuda" != no], [
    AC_PATH_PROG([NVCC], [nvcc])
    AC_MSG_CHECKING([for CUDA 12 or later, with a StarPU that was built for it])
    AS_IF([test -n "$NVCC" && $CC $STARPU_CFLAGS -E - >/dev/null 2>&1 <<END
#include <starpu.h>
#if !defined STARPU_USE_CUDA || CUDART_VERSION < 12000
#error
#endif
END
          ], [have_cuda=1; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])])
AS_IF([test "$with_cuda:$have_cuda" = yes:0], [AC_MSG_ERROR([CUDA was asked for, but is not usable])])
AS_IF([test $have_cuda = 1], [
    AC_SUBST([CUDA_LIBDIR], [$(dirname "$(readlink -f "$NVCC")")/../lib64])
    AC_SUBST([CUDA_LIBS], ["-L$CUDA_LIBDIR -lcudart_static"])])
AC_DEFINE_UNQUOTED([MOE_WITH_CUDA], [$have_cuda], [1 if the ops' CUDA code is built])
AM_CONDITIONAL([CUDA], [test $have_cuda = 1])

AC_ARG_WITH([xgrammar], [AS_HELP_STRING([--with-xgrammar=DIR],
    [where tools/build-xgrammar.sh built it; without it, replies cannot be constrained])])
AS_CASE([$with_xgrammar], [""|yes], [xgrammar=$(cd "$srcdir" && pwd)/.deps/xgrammar], [xgrammar=$with_xgrammar])
AS_IF([test "$with_xgrammar" != no && test -f "$xgrammar/recipe"], [
    AC_SUBST([XGRAMMAR_CFLAGS], ["-isystem $xgrammar/include"])
    AC_SUBST([XGRAMMAR_LIBS], ["$xgrammar/lib/libxgrammar.a -lstdc++"])],
    [test "${with_xgrammar:-no}" != no], [AC_MSG_ERROR([XGrammar was asked for, but is not in $xgrammar])],
    [AC_MSG_NOTICE([without XGrammar, schemas and required tool calls are refused])])
AM_CONDITIONAL([XGRAMMAR], [test -n "$XGRAMMAR_LIBS"])

PKG_CHECK_MODULES([DEPS], [hwloc >= 2 yaml-0.1 libpcre2-8 jansson >= 2.14 libcurl >= 7.85 libcrypto
    libxxhash >= 0.8 liburing >= 2])
AC_CHECK_LIB([unistring], [u8_normalize], [DEPS_LIBS="$DEPS_LIBS -lunistring"],
    [AC_MSG_ERROR([libunistring was not found; Debian has it as libunistring-dev])])
AC_ARG_VAR([PYTHON], [the Python, 3.10 or later with Jinja2, that is to run chat templates])
AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3],
    ["$ac_path_PYTHON" -I -c 'import jinja2' 2>/dev/null && PYTHON=$ac_path_PYTHON ac_cv_path_PYTHON=$PYTHON ac_path_PYTHON_found=:],
    [AC_MSG_WARN([no Python with Jinja2 was found; chat templates will need one]); PYTHON=python3],
    [/usr/bin$PATH_SEPARATOR$PATH])
AC_DEFINE_UNQUOTED([MOE_PYTHON], ["$PYTHON"], [the Python that runs chat templates])

PKG_CHECK_MODULES([EDIT], [libedit])
PKG_CHECK_MODULES([HTTP], [libmicrohttpd >= 0.9.75])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AC_CHECK_HEADER([simde/x86/avx512/dpbusd.h], [have_simde=yes],
                [AC_MSG_NOTICE([without SIMDe, the AVX-512 and AVX-VNNI kernels are tested only where they run])], [ ])
AM_CONDITIONAL([HAVE_SIMDE], [test "$have_simde" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
