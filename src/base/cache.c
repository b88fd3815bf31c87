#include "base/cache.h"

#include "base/files.h"
#include "base/settings.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum {
    DEFAULT_LIMIT = 1 << 30,
    NAME_DIGITS = 32,
    // No write takes this long, so a temporary file that is older has been abandoned.
    ABANDONED_SECONDS = 60 * 60,
    SURVEY_SECONDS = 24 * 60 * 60,
};

#define ENTRY_SUFFIX ".entry"
#define LEDGER_NAME "ledger"

// An entry is this, then the value. The checksum covers all that follows it.
typedef struct Header {
    XXH128_hash_t checksum, key;
} Header;

// A running total that spares most writes a look at every file. It may be too high, which only brings the
// next survey sooner.
typedef struct Ledger {
    int64_t bytes, surveyed;
} Ledger;

// One read or write. Whatever it opens is closed by with_cache, however it ends.
typedef struct Access {
    Arena *arena;
    XXH128_hash_t key;
    const char *name;
    int64_t limit;
    int directory, ledger;
    DIR *listing;
    Text value;
    bool found;
} Access;

// ---- where it is ----

// Entries hold native code, so each user has a directory that nobody else can write. Returns -1 for none.
static int open_directory(Arena *arena, bool create) {
    const char *own = setting("BRAZE_CACHE_DIR"), *shared = setting("XDG_CACHE_HOME"),
               *home = setting("HOME");
    const char *root = own                          ? own
                       : shared && shared[0] == '/' ? arena_format(arena, "%s/braze", shared)
                       : home                       ? arena_format(arena, "%s/.cache/braze", home)
                                                    : NULL;
    if (!root)
        return -1;
    const char *path = arena_format(arena, "%s/programs-%u", root, (unsigned)geteuid());
    if (create)
        directory_create(path);
    int directory = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat about;
    if (directory < 0 || (fstat(directory, &about) == 0 && about.st_uid == geteuid() &&
                          !(about.st_mode & (S_IWGRP | S_IWOTH))))
        return directory;
    close(directory);
    return -1;
}

static void with_cache(Access *access, const Text *key, bool create, void (*work)(void *access)) {
    access->arena = key->arena;
    access->key = XXH3_128bits(key->data, key->length);
    access->name = arena_format(key->arena, "%016" PRIx64 "%016" PRIx64 ENTRY_SUFFIX, access->key.high64,
                                access->key.low64);
    access->limit = setting_number(key->arena, "BRAZE_CACHE_SIZE", "bytes", DEFAULT_LIMIT);
    access->ledger = -1;
    access->directory = open_directory(key->arena, create);
    if (access->directory < 0)
        return;
    braze_status ignored;
    arena_try(key->arena, &ignored, work, access);
    if (access->listing)
        closedir(access->listing);
    if (access->ledger >= 0) {
        // Closing alone would leave the lock with any child that was forked meanwhile.
        flock(access->ledger, LOCK_UN);
        close(access->ledger);
    }
    close(access->directory);
}

// ---- keeping to the limit ----

typedef struct Entry {
    const char *name;
    int64_t bytes, used;
} Entry;

typedef LIST(Entry) Entries;

static int compare_last_use(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    return (a->used > b->used) - (a->used < b->used);
}

// Whether the name is a key's hash, maybe more, and then `suffix`.
static bool is_ours(const char *name, const char *suffix) {
    if (strspn(name, "0123456789abcdef") != NAME_DIGITS || !has_prefix(name + NAME_DIGITS, ENTRY_SUFFIX))
        return false;
    return strcmp(strrchr(name, '.'), suffix) == 0;
}

// Removes abandoned temporary files on the way.
static Entries list_entries(Access *access) {
    Entries entries = {0};
    access->listing = fdopendir(openat(access->directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    for (struct dirent *file; access->listing && (file = readdir(access->listing));) {
        struct stat about;
        if (fstatat(access->directory, file->d_name, &about, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(about.st_mode))
            continue;
        int64_t used = about.st_mtim.tv_sec * INT64_C(1000000) + about.st_mtim.tv_nsec / 1000;
        if (is_ours(file->d_name, ENTRY_SUFFIX))
            PUSH(access->arena, entries,
                 (Entry){arena_format(access->arena, "%s", file->d_name), about.st_size, used});
        else if (is_ours(file->d_name, FILE_TEMPORARY_SUFFIX) &&
                 time(NULL) - about.st_mtime > ABANDONED_SECONDS)
            unlinkat(access->directory, file->d_name, 0);
    }
    return entries;
}

// Returns the bytes that remain.
static int64_t survey(Access *access) {
    Entries entries = list_entries(access);
    int64_t total = 0;
    FOR_EACH (entry, entries)
        total += entry->bytes;
    if (total <= access->limit || !entries.count)
        return total;
    // Going well below the limit keeps a full cache from being surveyed on every write.
    int64_t goal = access->limit - access->limit / 8;
    qsort(entries.items, (size_t)entries.count, sizeof(Entry), compare_last_use);
    FOR_EACH (entry, entries)
        if (total > goal && strcmp(entry->name, access->name) != 0 &&
            (unlinkat(access->directory, entry->name, 0) == 0 || errno == ENOENT))
            total -= entry->bytes;
    return total;
}

static void account_for(Access *access, int64_t bytes) {
    access->ledger = openat(access->directory, LEDGER_NAME, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    TEMP_FAILURE_RETRY(flock(access->ledger, LOCK_EX));
    Ledger ledger;
    int64_t now = time(NULL);
    bool trusted = pread(access->ledger, &ledger, sizeof ledger, 0) == sizeof ledger && ledger.bytes >= 0 &&
                   ledger.surveyed <= now && ledger.surveyed > now - SURVEY_SECONDS;
    if (trusted && ledger.bytes <= access->limit - bytes)
        ledger.bytes += bytes;
    else
        ledger = (Ledger){survey(access), now};
    if (pwrite(access->ledger, &ledger, sizeof ledger, 0) != sizeof ledger)
        unlinkat(access->directory, LEDGER_NAME, 0);
}

// ---- entries ----

static XXH128_hash_t checksum(const Text *entry) {
    return XXH3_128bits(entry->data + offsetof(Header, key), entry->length - offsetof(Header, key));
}

static void read_entry(void *context) {
    Access *access = context;
    Text entry;
    Header header;
    if (!file_read(access->arena, access->directory, access->name, &entry) || entry.length < sizeof header)
        return;
    memcpy(&header, entry.data, sizeof header);
    if (!XXH128_isEqual(header.key, access->key) || !XXH128_isEqual(header.checksum, checksum(&entry)))
        return;
    // The time of modification serves as that of last use, since many file systems keep no other.
    utimensat(access->directory, access->name, NULL, 0);
    access->value = (Text){.arena = access->arena,
                           .data = entry.data + sizeof header,
                           .length = entry.length - sizeof header,
                           .capacity = entry.capacity - sizeof header};
    access->found = true;
}

static void write_entry(void *context) {
    Access *access = context;
    Header header = {.key = access->key};
    Text entry = text_create(access->arena);
    text_append(&entry, &header, sizeof header);
    text_append(&entry, access->value.data, access->value.length);
    header.checksum = checksum(&entry);
    memcpy(entry.data, &header, sizeof header);
    int64_t bytes = (int64_t)entry.length;
    bool written =
        bytes <= access->limit && file_write(access->directory, access->name, entry.data, entry.length);
    account_for(access, written ? bytes : 0);
}

bool cache_read(const Text *key, Text *value) {
    Access access = {0};
    with_cache(&access, key, false, read_entry);
    if (access.found)
        *value = access.value;
    return access.found;
}

void cache_write(const Text *key, const Text *value) {
    with_cache(&(Access){.value = *value}, key, true, write_entry);
}
