import { adminRoot, call, hasStatus, keys } from './api.js'
import { h } from './dom.js'
import { alarm, field, form } from './widgets.js'

/**
 * @param {{ needs?: Role, why?: string, done: (role: Role) => void }} options
 * @returns {import('./widgets.js').View}
 */
export function signInView({ needs, why, done }) {
  /** @param {Record<string, string>} values */
  async function signIn({ key }) {
    if (!/^(e2b|sba)_[!-~]+$/.test(key)) throw new Error('That is not a Sandbar key: one begins with e2b_ or sba_, and has no spaces.')
    const role = key.startsWith('sba_') ? 'administrator' : 'organization'
    await call('GET', role === 'administrator' ? `${adminRoot}/nodes?limit=1` : '/v1/usage', undefined, { key }).catch((error) => {
      throw hasStatus(error, 401) ? new Error('This deployment does not know that key. It may have expired or been revoked.') : error
    })
    keys.set(role, key)
    done(role)
  }
  return {
    element: h('div', { class: 'card sign-in' },
      h('h1', {}, 'Sign in'),
      why && alarm(why),
      needs && h('p', {}, `This page needs an ${needs}’s key.`),
      h('p', { class: 'muted' },
        'An organization’s key (', h('code', {}, 'SANDBAR_API_KEY'), ') opens its sandboxes and templates. An administrator’s (',
        h('code', {}, 'SANDBAR_ADMIN_KEY'), ') opens hosts and pools. You can add the other later. Keys are kept in this tab only.'),
      form([field('Key', 'key', { type: 'password', required: true, autofocus: true, placeholder: 'e2b_… or sba_…' })],
        h('button', { class: 'primary' }, 'Sign in'), signIn)),
  }
}
