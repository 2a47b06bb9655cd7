// nccl-transfer LIBRARY OFFSET [RECEIVER] passes one message over each HCA, with NCCL's own IB transport.
//
// NCCL's public API needs a GPU. Its transport does not: that is the table ncclNetIb, at OFFSET (in hex) within the
// library, and it works on host memory. So NCCL itself chooses the HCAs, the GIDs and the traffic class.
// Without RECEIVER, which is an IPv4 address, this is the receiver.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TCP_PORT = 18600, HANDLE_BYTES = 128, MESSAGE_BYTES = 64 << 10, HOST_MEMORY = 1 };

// The start of NCCL 2.32's table for a network. Each function returns 0 or an error.
struct transport {
	const char *name;
	int (*init)(void **context, uint64_t id, void *config, void *logger, void *profiler);
	int (*count_devices)(int *count);
	void *get_properties;
	int (*listen)(void *context, int device, void *handle, void **listener);
	int (*connect)(void *context, int device, void *handle, void **connection, void **offload);
	int (*accept)(void *listener, void **connection, void **offload);
	int (*register_memory)(void *connection, void *data, size_t bytes, int type, void **region);
	void *register_dmabuf;
	void *deregister_memory;
	int (*send)(void *connection, void *data, size_t bytes, int tag, void *region, void *event, void **request);
	int (*receive)(void *connection, int count, void **data, size_t *bytes, int *tags, void **regions, void **events, void **request);
	void *flush;
	int (*test)(void *request, int *done, int *bytes);
};

static struct transport *ib;
static void *context;

// NCCL's exit handlers expect CUDA, so the program ends without them.
static void require(int holds, const char *step) {
	if (!holds) {
		printf("cannot %s\n", step);
		_exit(1);
	}
}

static void load(const char *path, const char *offset) {
	void *library = dlopen(path, RTLD_NOW);
	if (library == NULL) {
		puts(dlerror());
	}
	require(library != NULL, "load NCCL");
	struct link_map *loaded;
	require(dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0, "find NCCL in memory");
	ib = (struct transport *)(loaded->l_addr + strtoull(offset, NULL, 16));
	// A communicator's config starts with its traffic class, and -1 leaves that to the environment.
	static int config[32] = {-1};
	require(ib->init(&context, 0, config, NULL, NULL) == 0, "start the IB transport");
}

// meet returns a TCP connection to the other side, over which the handles of NCCL's listeners travel.
static int meet(const char *receiver) {
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(TCP_PORT)};
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	if (receiver != NULL) {
		require(inet_pton(AF_INET, receiver, &address.sin_addr) == 1, "read the receiver's address");
		require(connect(fd, (struct sockaddr *)&address, sizeof address) == 0, "reach the receiver");
		return fd;
	}
	int yes = 1;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
	require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0, "take the TCP port");
	require(listen(fd, 1) == 0, "listen");
	return accept(fd, NULL, NULL);
}

// NCCL never blocks. It leaves a result NULL until it has one, and the pause leaves the processor to soft-RoCE.
static void pause_briefly(void) { usleep(2000); }

static void await(void *request) {
	for (int done = 0, bytes; !done; pause_briefly()) {
		require(ib->test(request, &done, &bytes) == 0, "complete the transfer");
	}
}

static unsigned char pattern(int device, size_t position) { return (unsigned char)(position % 251 + device); }

static void send_on(int device, int peer, unsigned char *data) {
	char handle[HANDLE_BYTES];
	require(recv(peer, handle, sizeof handle, MSG_WAITALL) == sizeof handle, "get the receiver's handle");
	void *connection = NULL, *offload = NULL, *region, *request = NULL;
	for (; connection == NULL; pause_briefly()) {
		require(ib->connect(context, device, handle, &connection, &offload) == 0, "connect");
	}
	for (size_t i = 0; i < MESSAGE_BYTES; i++) {
		data[i] = pattern(device, i);
	}
	require(ib->register_memory(connection, data, MESSAGE_BYTES, HOST_MEMORY, &region) == 0, "register memory");
	for (; request == NULL; pause_briefly()) {
		require(ib->send(connection, data, MESSAGE_BYTES, 0, region, NULL, &request) == 0, "send");
	}
	await(request);
}

static void receive_on(int device, int peer, unsigned char *data) {
	char handle[HANDLE_BYTES] = {0};
	void *listener, *connection = NULL, *offload = NULL, *region, *event = NULL, *request = NULL;
	require(ib->listen(context, device, handle, &listener) == 0, "make a listener");
	require(write(peer, handle, sizeof handle) == sizeof handle, "pass the handle on");
	for (; connection == NULL; pause_briefly()) {
		require(ib->accept(listener, &connection, &offload) == 0, "accept");
	}
	require(ib->register_memory(connection, data, MESSAGE_BYTES, HOST_MEMORY, &region) == 0, "register memory");
	void *buffer = data;
	size_t bytes = MESSAGE_BYTES;
	int tag = 0;
	for (; request == NULL; pause_briefly()) {
		require(ib->receive(connection, 1, &buffer, &bytes, &tag, &region, &event, &request) == 0, "receive");
	}
	await(request);
	for (size_t i = 0; i < MESSAGE_BYTES; i++) {
		require(data[i] == pattern(device, i), "find the sender's bytes in the message");
	}
}

int main(int argc, char **argv) {
	setvbuf(stdout, NULL, _IOLBF, 0);
	require(argc == 3 || argc == 4, "run without LIBRARY OFFSET [RECEIVER]");
	const char *receiver = argc == 4 ? argv[3] : NULL;
	load(argv[1], argv[2]);
	int devices = 0;
	require(ib->count_devices(&devices) == 0 && devices > 0, "find an HCA");
	int peer = meet(receiver);
	for (int device = 0; device < devices; device++) {
		unsigned char *data = calloc(1, MESSAGE_BYTES);
		if (receiver != NULL) {
			send_on(device, peer, data);
		} else {
			receive_on(device, peer, data);
		}
		printf("NET/%s passed a message on device %d\n", ib->name, device);
	}
	// The last acknowledgement may still be under way, so neither side goes before the other has finished.
	char end = 0;
	require(write(peer, &end, 1) == 1 && read(peer, &end, 1) == 1, "hear that the other side has finished");
	_exit(0);
}
