# What is installed beside the program: the library, the manual, a man page and completion.
include_HEADERS = include/moe_sched.h
nobase_dist_doc_DATA = \
	LICENSE \
	CHANGELOG.md \
	README.md \
	demo/README.md \
	doc/architecture.md \
	doc/tasks.md \
	doc/batching.md \
	doc/building.md \
	doc/chat.md \
	doc/cli.md \
	doc/cluster.md \
	doc/gpu.md \
	doc/graphs.md \
	doc/large-models.md \
	doc/library.md \
	doc/limits.md \
	doc/models.md \
	doc/new-architecture.md \
	doc/offload.md \
	doc/performance.md \
	doc/profiling.md \
	doc/qmoe.md \
	doc/running.md \
	doc/scheduling.md \
	doc/serving.md \
	doc/speculation.md \
	doc/speed.svg \
	doc/starvz.png \
	doc/study.svg \
	examples/generate.c \
	examples/parallel.c \
	examples/policy.c
EXTRA_DIST += install/completion.sh install/make-man.sh install/relocate.sh

# The library is the same objects as the program's, and exports just what the header declares.
sharedlibdir = $(libdir)
sharedlib_PROGRAMS = libmoesched.so.1
libmoesched_so_1_SOURCES =
EXTRA_libmoesched_so_1_DEPENDENCIES = $(noinst_LIBRARIES) libmoesched.map
libmoesched_so_1_LDFLAGS = -shared -Wl,-soname,libmoesched.so.1 \
	-Wl,--version-script,libmoesched.map \
	-Wl,-rpath,'$$ORIGIN/moe-sched' -Wl,-rpath,$(STARPU_LIBDIR) \
	-Wl,--gc-sections -Wl,--whole-archive,libmoe.a,--no-whole-archive
libmoesched_so_1_LDADD = $(LDADD_ENGINE)

libmoesched.map: include/moe_sched.h
	$(AM_V_GEN){ echo '{ global:'; \
		grep -v '^typedef' $(srcdir)/include/moe_sched.h | grep -o 'moe_[a-z0-9_]*(' | tr '(' ';'; \
		echo 'local: *; };'; } >$@
CLEANFILES += libmoesched.map

nodist_man1_MANS = moe-sched.1
moe-sched.1: moe-sched$(EXEEXT) install/make-man.sh
	$(AM_V_GEN)$(srcdir)/install/make-man.sh ./moe-sched$(EXEEXT) >$@.new && mv $@.new $@
CLEANFILES += moe-sched.1

completiondir = $(datadir)/bash-completion/completions

# The prefix may have changed since configure ran, so the pkg-config file is written here.
install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(libdir)/pkgconfig' '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/install/completion.sh '$(DESTDIR)$(completiondir)/moe-sched'
	$(LN_S) -f libmoesched.so.1 '$(DESTDIR)$(libdir)/libmoesched.so'
	printf '%s\n' 'Name: moesched' 'Description: Runs mixture-of-experts language models' \
		'Version: $(VERSION)' 'Cflags: -I"$(includedir)"' \
		'Libs: -L"$(libdir)" -Wl,-rpath,"$(libdir)" -lmoesched' \
		>'$(DESTDIR)$(libdir)/pkgconfig/moesched.pc'

# The manual links to these as they lie in the source. To automake, the library is data too.
install-data-hook:
	$(LN_S) -rfn '$(DESTDIR)$(pkgdatadir)/graphs' '$(DESTDIR)$(docdir)/graphs'
	$(LN_S) -rfn '$(DESTDIR)$(pkgdatadir)/data' '$(DESTDIR)$(docdir)/data'
	$(LN_S) -rfn '$(DESTDIR)$(pkgdatadir)/yaml' '$(DESTDIR)$(docdir)/yaml'
	$(LN_S) -rfn '$(DESTDIR)$(includedir)' '$(DESTDIR)$(docdir)/include'
if OWN_STARPU
	$(relocate) '$(DESTDIR)$(libdir)/libmoesched.so.1'
endif

uninstall-local:
	rm -f '$(DESTDIR)$(docdir)/graphs' '$(DESTDIR)$(docdir)/data' '$(DESTDIR)$(docdir)/yaml' \
		'$(DESTDIR)$(docdir)/include'
	rm -f '$(DESTDIR)$(completiondir)/moe-sched' '$(DESTDIR)$(libdir)/libmoesched.so' \
		'$(DESTDIR)$(libdir)/pkgconfig/moesched.pc' \
		'$(DESTDIR)$(exec_prefix)/lib/moe-sched'/libstarpu*-1.4.so.* \
		'$(DESTDIR)$(exec_prefix)/lib/moe-sched/starpu_fxt_tool'

if OWN_STARPU
fxt_tool = $(STARPU_LIBDIR)/../bin/starpu_fxt_tool
relocate = $(srcdir)/install/relocate.sh '$(STARPU_LIBDIR)'

install-exec-hook:
	$(MKDIR_P) '$(DESTDIR)$(exec_prefix)/lib/moe-sched'
	cp -Pf '$(STARPU_LIBDIR)'/libstarpu*-1.4.so.* '$(DESTDIR)$(exec_prefix)/lib/moe-sched'
	test ! -f '$(fxt_tool)' || cp -f '$(fxt_tool)' '$(DESTDIR)$(exec_prefix)/lib/moe-sched'
	$(relocate) '$(DESTDIR)$(bindir)/moe-sched' '$(DESTDIR)$(exec_prefix)/lib/moe-sched'/*
endif

AM_DISTCHECK_CONFIGURE_FLAGS = PKG_CONFIG_PATH='$(STARPU_LIBDIR)/pkgconfig'
