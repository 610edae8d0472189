#include "coordinator/hub/checksum.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include <array>

#include "common/error.hpp"

namespace tandem::hub {

Checksum::Checksum(const File& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool is_git_blob = file.hash.size() / 2 == SHA_DIGEST_LENGTH;
  if (!context_ || EVP_DigestInit(context_.get(), is_git_blob ? EVP_sha1() : EVP_sha256()) != 1) {
    throw Error("OpenSSL cannot compute the checksum of " + file.path);
  }
  if (is_git_blob) add("blob " + std::to_string(file.size) + '\0');
}

void Checksum::add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

std::string Checksum::finish() {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context_.get(), digest.data(), &size);
  std::string text;
  for (unsigned i = 0; i < size; ++i) text += {kDigits[digest[i] / 16], kDigits[digest[i] % 16]};
  return text;
}

}  // namespace tandem::hub
