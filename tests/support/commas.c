/* Preloaded, it takes up the environment's locale, as a program that uses the library may. */
#include <locale.h>
#include <stdlib.h>

__attribute__((constructor)) static void use_commas(void)
{
    if (!setlocale(LC_ALL, "") || *localeconv()->decimal_point != ',')
        abort();
}
