AC_PREREQ([2.69])
AC_INIT([moe-sched], [0.1.0])
AC_CONFIG_SRCDIR([include/moe_sched.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

dnl The ops' plain loops count on the vectorizer, which -O2 barely runs.
: ${CFLAGS="-O3 -g"}
AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_AWK
AC_PROG_LN_S
AC_CANONICAL_HOST
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AC_SEARCH_LIBS([exp], [m])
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
dnl starpu.h pulls in CUDA's headers, which are not free of warnings.
STARPU_CFLAGS=$(echo " $STARPU_CFLAGS" | sed 's/ -I/ -isystem /g')

PKG_CHECK_MODULES([DEPS], [hwloc >= 2 yaml-0.1 libpcre2-8 jansson >= 2.11])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
