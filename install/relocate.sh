#!/bin/sh
# Makes installed files search their own folder for libraries, in place of a folder of the build.
# That one may be deleted, and then be made again by someone else.
#
#   install/relocate.sh FOLDER FILE...
set -eu
folder=$1
shift
for file; do
    path=:$(patchelf --print-rpath "$file"):
    case $path in
    *:"$folder":*)
        path=${path%%:"$folder":*}:\$ORIGIN:${path#*:"$folder":}
        path=${path#:}
        patchelf --set-rpath "${path%:}" "$file"
        ;;
    esac
done
