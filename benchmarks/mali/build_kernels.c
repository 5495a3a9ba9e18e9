/* Builds each of the OpenCL files that it is given for a Mali-T860, with edgert's own shim. */
#include <stdio.h>
#include <stdlib.h>

#include "opencl.h"

int main(int count, char **paths) {
    static uint8_t source[1 << 24];
    static opencl session;
    setvbuf(stdout, NULL, _IOLBF, 0); /* Mesa's listings must stay in order with its errors */
    session.device = edgert_opencl_choose("T860", session.failure, sizeof session.failure);
    /* edgert_opencl_open would make a buffer, and the mock GPU has no memory. */
    if (session.device) session.context = session.device->cl->CreateContext(NULL, 1, &session.device->id, NULL, NULL, NULL);
    bool sound = session.context;
    for (int number = 1; sound && number < count; number++) {
        FILE *file = fopen(paths[number], "r");
        sound = file && edgert_opencl_build(&session, source, fread(source, 1, sizeof source, file), false);
        if (file) fclose(file);
    }
    puts(session.failure);
    _Exit(sound ? EXIT_SUCCESS : EXIT_FAILURE);
}
